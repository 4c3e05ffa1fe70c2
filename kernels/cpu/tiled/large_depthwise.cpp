// Depthwise convolutions with large windows. One vector of channels at a time is copied into a plane of its own, whose
// neighbouring pixels then lie side by side in the cache.

#include <utility>

#include "base/text.h"
#include "kernels/cpu/tiled/operands.h"
#include "kernels/cpu/tiled/tiled.h"
#include "kernels/cpu/tiled/window_axis.h"

namespace tandem::cpu::tiled {
namespace {

constexpr Index least_plane_taps = 64;  // With fewer, the copies cost more than they save.
constexpr Index most_plane_side = 128;  // Of a window.
constexpr Index plane_band_rows = 32;

class PlaneKernel {
 public:
  PlaneKernel(KernelChoice& choice, const Call& call, const Epilogue& epilogue, const Tuning& tuning)
      : routines_(*tuning.routines),
        lanes_(routines_.lanes),
        down_(window_axis_of(call, 0)),
        across_(window_axis_of(call, 1)),
        channels_(call.outputs[0].shape()[1]),
        height_(call.outputs[0].shape()[2]),
        width_(call.outputs[0].shape()[3]),
        vectors_(divide_up(channels_, lanes_)),
        bands_(divide_up(height_, plane_band_rows)),
        pieces_(call.outputs[0].shape()[0] * bands_ * vectors_),
        threads_(threads_for(static_cast<double>(call.outputs[0].type.count() * taps()), pieces_, tuning.threads)),
        input_(add_read(choice, call.inputs[0], channels_last(call.inputs[0].shape()))),
        weights_(add_weights(
            choice, call.inputs[1], epilogue.affine, concat("by tap in vectors of ", lanes_),
            vectors_ * taps() * lanes_,
            [lanes = lanes_, taps = taps(), channels = channels_](const float* from, const float* scales, float* to) {
              std::fill_n(to, round_up(channels, lanes) * taps, 0.0F);
              for (Index i = 0; i < channels * taps; ++i) {
                const Index channel = i / taps;
                to[(channel / lanes * taps + i % taps) * lanes + channel % lanes] = from[i] * scales[channel];
              }
            })),
        tail_(choice, epilogue, choice.outputs[0], true),
        workspaces_(choice, thread_floats(), threads_, tuning) {}

  void operator()(Addresses addresses) const {
    parallel_for(threads_, [&](int part) {
      const Range own = share_of(pieces_, part, threads_);
      for (Index piece = own.begin; piece < own.end; ++piece) {
        convolve(addresses, piece / vectors_ / bands_, share_of(height_, piece / vectors_ % bands_, bands_, 2),
                 piece % vectors_ * lanes_, workspaces_.of(addresses, part));
      }
    });
  }

 private:
  Index taps() const { return down_.kernel * across_.kernel; }
  Index row_floats() const { return (width_ + across_.kernel - 1) * lanes_; }
  Index plane_floats() const { return in_lines(std::min(down_.size, plane_band_rows + down_.kernel) * row_floats()); }
  Index thread_floats() const { return plane_floats() + in_lines(2 * width_ * lanes_); }

  void convolve(Addresses addresses, Index image, Range rows, Index channel, float* plane) const {
    const Index count = std::min(lanes_, channels_ - channel);
    const Index first = std::clamp<Index>(down_.place(rows.begin, 0), 0, down_.size);
    const Index end = std::clamp(down_.place(rows.end - 1, down_.kernel), first, down_.size);
    std::fill_n(plane, (end - first) * row_floats(), 0.0F);
    for (Index y = first; y < end; ++y) {
      routines_.finish({}, floats_at(addresses, input_) + (image * down_.size + y) * across_.size * channels_ + channel,
                       channels_, plane + (y - first) * row_floats() + across_.pad * lanes_, lanes_, across_.size,
                       count);
    }
    float* const sums = plane + plane_floats();
    for (Index y = rows.begin; y < rows.end; y += 2) {
      routines_.convolve_plane({plane, end - first, row_floats(), down_.place(y, 0) - first,
                                floats_at(addresses, weights_) + channel * taps(), down_.kernel, across_.kernel, width_,
                                sums});
      const Index pixels = std::min<Index>(2, rows.end - y) * width_;
      const Index offset = (image * height_ + y) * width_ * channels_ + channel;
      simd::Finish finish = tail_.at(addresses, offset, channels_);
      if (finish.bias != nullptr) finish.bias += channel;
      const Activation* const activation = std::exchange(finish.activation, nullptr);
      routines_.finish(finish, sums, lanes_, sums, lanes_, pixels, count);
      if (activation != nullptr) routines_.activate(*activation, sums, 0, 1, pixels * lanes_);
      routines_.finish({}, sums, lanes_, output_of(addresses) + offset, channels_, pixels, count);
    }
  }

  const simd::Routines& routines_;
  Index lanes_;
  WindowAxis down_;
  WindowAxis across_;
  Index channels_;
  Index height_;  // Of the output.
  Index width_;
  Index vectors_;
  Index bands_;
  Index pieces_;
  int threads_;
  Slot input_;
  Slot weights_;
  EpilogueOperands tail_;
  ThreadWorkspaces workspaces_;
};

}  // namespace

bool is_large_depthwise(const Call& call, const simd::Routines& routines) {
  if (!call.is("Conv") || call.inputs[0].rank() != 4) return false;
  const Window window = window_of(call);
  const Index channels = call.inputs[0].shape()[1];
  return call.attrs.integer("group") == channels && call.outputs[0].shape()[1] == channels &&
         channels >= routines.lanes && window.strides == Ints{1, 1} && window.dilations == Ints{1, 1} &&
         std::ranges::max(window.kernel) <= most_plane_side && window.kernel[0] * window.kernel[1] >= least_plane_taps;
}

std::optional<KernelChoice> choose_large_depthwise(const Group& group, const Tuning& tuning) {
  const Call& call = group.front();
  const std::optional<Epilogue> epilogue =
      is_large_depthwise(call, *tuning.routines) ? own_epilogue(group) : std::nullopt;
  if (!epilogue) return std::nullopt;
  KernelChoice choice{.name = "tiled:depthwise", .outputs = {channels_last(call.outputs[0].shape())}};
  choice.kernel = stateless(PlaneKernel(choice, call, *epilogue, tuning));
  return choice;
}

}  // namespace tandem::cpu::tiled
