// A convolution as a product, whose rows are its windows. With many filters, gathering those costs next to nothing.

#include "kernels/cpu/tiled/operands.h"
#include "kernels/cpu/tiled/tiled.h"
#include "kernels/cpu/tiled/window_axis.h"

namespace tandem::cpu::tiled {
namespace {

constexpr Index least_gathered_panels = 4;
constexpr Index least_sparse_vectors = 8;  // Of filters.
constexpr Index least_gathered_rows = 54;  // For each pass over the weights.
constexpr Index gathered_floats = 56 << 10;

class GatheredKernel {
 public:
  GatheredKernel(KernelChoice& choice, const Call& call, const Epilogue& epilogue, const Tuning& tuning)
      : routines_(*tuning.routines),
        down_(call.inputs[0].rank() == 4 ? window_axis_of(call, 0) : WindowAxis{.size = 1}),
        across_(window_axis_of(call, call.inputs[0].rank() - 3)),
        channels_(call.inputs[0].shape()[1]),
        filters_(call.outputs[0].shape()[1]),
        height_(call.inputs[0].rank() == 4 ? call.outputs[0].shape()[2] : 1),
        width_(call.outputs[0].shape().back()),
        depth_(down_.kernel * across_.kernel * channels_),
        grid_(call.outputs[0].type.count() / filters_, least_gathered_rows, filters_, routines_.panel,
              threads_for(static_cast<double>(call.outputs[0].type.count()) * static_cast<double>(depth_),
                          call.outputs[0].type.count(), tuning.threads)),
        most_rows_(
            std::min(grid_.rows(grid_.parts() - 1).size(), std::max(least_gathered_rows, gathered_floats / depth_))),
        input_(add_read(choice, call.inputs[0], channels_last(call.inputs[0].shape()))),
        weights_(add_filters(choice, call.inputs[1], epilogue.affine, routines_)),
        finite_(choice, weights_),
        tail_(choice, epilogue, choice.outputs[0], true),
        workspaces_(choice, most_rows_ * row_stride(), grid_.parts(), tuning) {}

  void operator()(Addresses addresses) const {
    const auto blocks = static_cast<int>(divide_up(grid_.rows(grid_.parts() - 1).size(), most_rows_));
    in_parallel_pieces_on(grid_.parts(), blocks, [&](int thread, int part, int block) {
      float* windows = workspaces_.of(addresses, thread);
      const Range columns = grid_.columns(part);
      const Range rows = grid_.rows(part).share(block, blocks);
      if (rows.size() == 0) return;
      for (Index i = 0; i < rows.size(); ++i) {
        gather(floats_at(addresses, input_), rows.begin + i, windows + i * row_stride());
      }
      routines_.multiply({.a = simd::one_strip(windows, row_stride(), depth_),
                          .may_be_sparse = true,
                          .b = floats_at(addresses, weights_),
                          .b_is_finite = finite_.is_set(addresses),
                          .c = output_of(addresses) + rows.begin * filters_,
                          .c_stride = filters_,
                          .rows = rows.size(),
                          .columns = filters_,
                          .first_column = columns.begin,
                          .end_column = columns.end,
                          .finish = tail_.at(addresses, rows.begin * filters_, filters_)});
    });
  }

 private:
  Index row_stride() const { return staggered(depth_); }

  void gather(const float* input, Index pixel, float* to) const {
    const float* image = input + pixel / (height_ * width_) * down_.size * across_.size * channels_;
    for (Index i = 0; i < down_.kernel; ++i) {
      const Index y = down_.place(pixel / width_ % height_, i);
      for (Index j = 0; j < across_.kernel; ++j) {
        const Index x = across_.place(pixel % width_, j);
        to = down_.holds(y) && across_.holds(x) ? std::copy_n(image + (y * across_.size + x) * channels_, channels_, to)
                                                : std::fill_n(to, channels_, 0.0F);
      }
    }
  }

  const simd::Routines& routines_;
  WindowAxis down_;
  WindowAxis across_;
  Index channels_;
  Index filters_;
  Index height_;  // Of the output.
  Index width_;
  Index depth_;
  Grid grid_;
  Index most_rows_;  // That are gathered at once.
  Slot input_;
  Slot weights_;
  FiniteFlag finite_;
  EpilogueOperands tail_;
  ThreadWorkspaces workspaces_;
};

}  // namespace

bool expects_zeros(const Call& conv, const simd::Routines& routines) {
  return conv.inputs[0].is_rectified && conv.attrs.integer("group") == 1 &&
         conv.inputs[0].shape()[1] >= 2 * routines.lanes &&
         conv.outputs[0].shape()[1] >= least_sparse_vectors * routines.lanes;
}

std::optional<KernelChoice> choose_gathered(const Group& group, const Tuning& tuning) {
  const Call& call = group.front();
  if (!call.is("Conv") || call.inputs[0].rank() > 4) return std::nullopt;
  const bool is_wide = call.attrs.integer("group") == 1 && call.inputs[0].shape()[1] >= 2 * tuning.routines->lanes &&
                       call.outputs[0].shape()[1] >= least_gathered_panels * tuning.routines->panel;
  if (!expects_zeros(call, *tuning.routines) && (!is_wide || window_of(call).strides == Ints{1, 1}))
    return std::nullopt;
  const std::optional<Epilogue> epilogue = own_epilogue(group);
  if (!epilogue) return std::nullopt;
  KernelChoice choice{.name = "tiled:gathered", .outputs = {channels_last(call.outputs[0].shape())}};
  choice.kernel = stateless(GatheredKernel(choice, call, *epilogue, tuning));
  return choice;
}

}  // namespace tandem::cpu::tiled
