// Batch normalisation with constant statistics.

#include "kernels/cpu/loops/vectorized.h"
#include "kernels/cpu/tiled/channel_scaling.h"
#include "kernels/cpu/tiled/tiled.h"

namespace tandem::cpu::tiled {
namespace {

bool is_batch_norm(const std::optional<ConcatInput>& joined, const Tuning& tuning) {
  return joined && joined->rest.front().is("BatchNormalization") &&
         ChannelScaling::suits(joined->rest, joined->parts, *tuning.routines);
}

// For a row-major input, in which each channel is a plane.
std::optional<KernelChoice> choose_planar_affine(const Group& group, const Tuning& tuning) {
  constexpr Index least_area = 32;
  const std::optional<Epilogue> epilogue = match_batch_norm(group);
  if (!epilogue) return std::nullopt;
  const Operand& input = group.front().inputs[0];
  const Strides strides = row_major(input.shape());
  const Index area = strides[1];
  if (area < least_area || !same_layout(input.shape(), input.layout.strides, strides)) return std::nullopt;

  KernelChoice choice{.name = "tiled:affine", .outputs = {strides}};
  const Slot source = add_read(choice, input, strides, true);
  const Slot scales = add_scales(choice, group.front(), *epilogue);
  const EpilogueOperands tail(choice, *epilogue, {}, false);
  const Index channels = epilogue->affine.channels;
  const Index planes = input.type.count() / area;
  const int threads = threads_for(8 * static_cast<double>(planes * area), planes, tuning.threads);
  choice.kernel = stateless([=, activate = tuning.routines->activate](Addresses addresses) {
    parallel_for(threads, [&](int thread) {
      const simd::Finish finish = tail.at(addresses, 0, 0);
      const Range own = share_of(planes, thread, threads);
      for (Index plane = own.begin; plane < own.end; ++plane) {
        const float* from = floats_at(addresses, source) + plane * area;
        float* to = output_of(addresses) + plane * area;
        const float scale = floats_at(addresses, scales)[plane % channels];
        const float shift = finish.bias[plane % channels];
        portable::for_each_lane(area, [=](Index i) { to[i] = from[i] * scale + shift; });
        if (finish.activation != nullptr) activate(*finish.activation, to, 0, 1, area);
      }
    });
  });
  return choice;
}

}  // namespace

bool fuses_affine(const Group& group, const Tuning& tuning) {
  return group.front().is("Concat") && is_batch_norm(split_concat(group), tuning);
}

std::optional<KernelChoice> choose_affine(const Group& group, const Tuning& tuning) {
  if (std::optional<KernelChoice> choice = choose_planar_affine(group, tuning)) return choice;
  const std::optional<ConcatInput> joined = group.size() > 1 ? split_concat(group) : std::nullopt;
  if (!joined || !is_batch_norm(joined, tuning)) return std::nullopt;
  // A change of layout would cost a pass, which only a join makes anyway.
  const Operand& input = joined->parts.front();
  if (joined->parts.size() == 1 && !same_layout(input.shape(), input.layout.strides, channels_last(input.shape()))) {
    return std::nullopt;
  }

  const Operand& output = group.back().outputs[0];
  const Index channels = output.shape()[1];
  KernelChoice choice{.name = "tiled:affine", .outputs = {channels_last(output.shape())}};
  const ChannelScaling scaling(choice, joined->rest, joined->parts, *tuning.routines);
  const Index pixels = output.type.count() / channels;
  const int threads = threads_for(8 * static_cast<double>(pixels * channels), pixels, tuning.threads);
  choice.kernel = stateless([=](Addresses addresses) {
    parallel_for(threads, [&](int thread) {
      const Range own = share_of(pixels, thread, threads);
      scaling.apply(addresses, own, output_of(addresses) + own.begin * channels, channels);
    });
  });
  return choice;
}

}  // namespace tandem::cpu::tiled
