// Attention with the scores of only a few queries in memory at a time.

#include <cmath>

#include "kernels/cpu/loops/vectorized.h"
#include "kernels/cpu/tiled/operands.h"
#include "kernels/cpu/tiled/tiled.h"

namespace tandem::cpu::tiled {
namespace {

constexpr Index query_block = 24;

// An operand with the axes batch, head, row and column.
struct Heads {
  Slot slot = no_slot;
  Strides strides = {0, 0, 0, 0};

  const float* row(Addresses addresses, Index batch, Index head, Index row = 0) const {
    return slot == no_slot ? nullptr
                           : floats_at(addresses, slot) + batch * strides[0] + head * strides[1] + row * strides[2];
  }
};

// As it lies, unless its rows must be contiguous and are not.
Heads read_heads(KernelChoice& choice, const Operand& operand, const Shape& shape, bool contiguous) {
  Strides strides = operand.layout.strides;
  if (contiguous && operand.shape().back() > 1 && strides.back() != 1) strides = row_major(operand.shape());
  return {add_read(choice, operand, strides), broadcast_strides(operand.shape(), strides, shape)};
}

class AttentionKernel {
 public:
  AttentionKernel(KernelChoice& choice, const Call& call, const Tuning& tuning)
      : routines_(*tuning.routines),
        heads_(call.inputs[0].shape()[1]),
        queries_(call.inputs[0].shape()[2]),
        depth_(call.inputs[0].shape()[3]),
        keys_(call.inputs[2].shape()[2]),
        width_(call.inputs[2].shape()[3]),
        blocks_(call.inputs[0].shape()[0] * heads_ * divide_up(queries_, query_block)),
        threads_(threads_for(static_cast<double>(call.outputs[0].type.count()) * static_cast<double>(keys_), blocks_,
                             tuning.threads)),
        zeroes_nan_rows_(call.attrs.flag("zero_nan_rows")),
        scale_(call.attrs.real("scale")),
        q_(read_heads(choice, call.inputs[0], call.inputs[0].shape(), true)),
        k_(read_heads(choice, call.inputs[1], call.inputs[1].shape(), false)),
        v_(read_heads(choice, call.inputs[2], call.inputs[2].shape(), false)) {
    if (call.has_input(3))
      mask_ = read_heads(choice, call.inputs[3], {call.inputs[0].shape()[0], heads_, queries_, keys_}, true);
    // The heads of a query lie together, so joining them is a view.
    choice.outputs = {{queries_ * heads_ * width_, width_, heads_ * width_, 1}};
    choice.workspace_bytes = threads_ * thread_floats() * sizeof(float);
  }

  // Only a launch holds a scale for each key, so that planning takes no memory for a long sequence.
  Launch operator()(Queue& /*queue*/) const {
    return [*this, scales = std::vector(keys_, scale_)](Addresses addresses) { run(addresses, scales.data()); };
  }

 private:
  void run(Addresses addresses, const float* scales) const {
    parallel_for(threads_, [&](int part) {
      float* keys = workspace_of(addresses) + part * thread_floats();
      float* values = keys + key_floats();
      float* scores = values + value_floats();
      const Index per_head = divide_up(queries_, query_block);
      const Range blocks = share_of(blocks_, part, threads_);
      bool may_flush = true;
      for (Index block = blocks.begin; block < blocks.end; ++block) {
        const Index batch = block / per_head / heads_;
        const Index head = block / per_head % heads_;
        const auto [first, end] = share_of(queries_, block % per_head, per_head);
        if (block == blocks.begin || first == 0) {
          routines_.pack({k_.row(addresses, batch, head), depth_, keys_, k_.strides[3], k_.strides[2], scales}, keys);
          routines_.pack({v_.row(addresses, batch, head), keys_, width_, v_.strides[2], v_.strides[3]}, values);
          // A share that is flushed to zero would matter beside an extreme value.
          may_flush = portable::all_lanes(routines_.packed_count(keys_, width_),
                                          [=](Index i) { return std::abs(values[i]) < 1e15F; });
        }
        routines_.multiply(
            {.a = simd::one_strip(q_.row(addresses, batch, head, first), q_.strides[2], depth_),
             .b = keys,
             .c = scores,
             .c_stride = keys_,
             .rows = end - first,
             .columns = keys_,
             .finish = {.residual = mask_.row(addresses, batch, head, first), .residual_stride = mask_.strides[2]}});
        (may_flush ? routines_.flushing_softmax : routines_.softmax)(scores, scores, end - first, keys_);
        for (float* row = scores; zeroes_nan_rows_ && row != scores + (end - first) * keys_; row += keys_) {
          if (std::isnan(*row)) std::fill_n(row, keys_, 0.0F);
        }
        routines_.multiply({.a = simd::one_strip(scores, keys_, keys_),
                            .b = values,
                            .c = output_of(addresses) + ((batch * queries_ + first) * heads_ + head) * width_,
                            .c_stride = heads_ * width_,
                            .rows = end - first,
                            .columns = width_});
      }
    });
  }

  Index key_floats() const { return in_lines(routines_.packed_count(depth_, keys_)); }
  Index value_floats() const { return in_lines(routines_.packed_count(keys_, width_)); }
  Index thread_floats() const { return key_floats() + value_floats() + in_lines(query_block * keys_); }

  const simd::Routines& routines_;
  Index heads_;
  Index queries_;
  Index depth_;
  Index keys_;
  Index width_;
  Index blocks_;
  int threads_;
  bool zeroes_nan_rows_;
  float scale_;
  Heads q_;
  Heads k_;
  Heads v_;
  Heads mask_;
};

}  // namespace

bool keeps_attention(const Call& call) {
  if (!call.is("DotProductAttention") || call.outputs[0].dtype() != DType::float32) return false;
  const bool masks_each_key =
      !call.has_input(3) || (call.inputs[3].rank() > 0 && call.inputs[3].shape().back() == call.inputs[1].shape()[2]);
  return call.inputs[1].type.count() > 0 && call.inputs[1].shape()[2] <= longest_listed_axis && masks_each_key;
}

std::optional<KernelChoice> choose_attention(const Group& group, const Tuning& tuning) {
  if (group.size() != 1 || !keeps_attention(group.front())) return std::nullopt;
  KernelChoice choice{.name = "tiled:attention"};
  choice.kernel = AttentionKernel(choice, group.front(), tuning);
  return choice;
}

}  // namespace tandem::cpu::tiled
