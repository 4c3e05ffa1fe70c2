// A stack of images on a new axis after their channels, as a channel shuffle or a pair of real and imaginary parts is.

#include "graph/ops/axes.h"
#include "kernels/cpu/tiled/concat_input.h"
#include "kernels/cpu/tiled/tiled.h"

namespace tandem::cpu::tiled {

std::optional<KernelChoice> choose_interleave(const Group& group, const Tuning& tuning) {
  const Call& call = group.front();
  if (group.size() != 1 || !call.is("Concat") || call.inputs.size() > simd::most_interleaved) return std::nullopt;
  const Operand& output = call.outputs[0];
  const auto suits = [&](const Operand& input) { return input.shape()[2] == 1 && input.layout.strides[1] == 1; };
  if (output.dtype() != DType::float32 || axis_of(call) != 2 || output.shape()[1] < tuning.routines->lanes ||
      !std::ranges::all_of(call.inputs, suits))
    return std::nullopt;

  const Index count = std::ssize(call.inputs);
  Strides strides = channels_last(call.inputs[0].shape());
  for (Index& stride : strides) stride *= count;
  strides[2] = 1;
  KernelChoice choice{.name = "tiled:interleave", .outputs = {strides}};
  const std::vector<Part> parts = read_parts(choice, call.inputs);
  const Index width = count * output.shape()[1];
  const Index pixels = output.type.count() / width;
  const int threads = threads_for(8 * static_cast<double>(pixels * width), pixels, tuning.threads);
  choice.kernel = stateless([=, interleave = tuning.routines->interleave](Addresses addresses) {
    parallel_for(threads, [&](int thread) {
      const Range own = share_of(pixels, thread, threads);
      std::array<simd::Strip, simd::most_interleaved> strips;
      std::ranges::transform(parts, strips.begin(), [&](const Part& part) { return part.strip(addresses, own.begin); });
      interleave(std::span(strips).first(count), own.size(), output_of(addresses) + own.begin * width);
    });
  });
  return choice;
}

}  // namespace tandem::cpu::tiled
