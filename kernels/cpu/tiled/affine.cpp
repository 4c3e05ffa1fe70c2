// A batch normalisation over channels-last pixels is a depthwise convolution with one tap.

#include "kernels/cpu/tiled/operands.h"
#include "kernels/cpu/tiled/tiled.h"

namespace tandem::cpu::tiled {
namespace {

std::optional<Epilogue> match_affine(const Group& group) {
  const Call& call = group.front();
  if (group.size() != 2 || !call.is("BatchNormalization") || call.outputs[0].dtype() != DType::float32)
    return std::nullopt;
  Epilogue epilogue;
  epilogue.folding.channels = call.inputs[0].shape()[1];
  epilogue.folding.steps.push_back({Folding::Step::Kind::normalize, call.attrs.real("epsilon")});
  if (group[1].is("Relu") || group[1].is("LeakyRelu") || group[1].is("Clip")) {
    epilogue.activation = match_activation(group[1]);
  }
  for (const Operand& source : std::span(call.inputs).subspan(1)) {
    if (!source.constant || source.dtype() != DType::float32) return std::nullopt;
    epilogue.folding.sources.push_back(source.value);
  }
  return epilogue.activation && group[1].inputs[0].value == call.outputs[0].value ? std::optional(epilogue)
                                                                                  : std::nullopt;
}

}  // namespace

std::optional<KernelChoice> choose_affine(const Group& group, const Tuning& tuning) {
  const std::optional<Epilogue> epilogue = match_affine(group);
  if (!epilogue) return std::nullopt;
  const Operand& input = group[0].inputs[0];
  const Strides strides = channels_last(input.shape());
  const Index channels = epilogue->folding.channels;
  if (channels < tuning.routines->lanes || !same_layout(input.shape(), input.layout.strides, strides))
    return std::nullopt;

  KernelChoice choice{.name = "tiled:affine", .outputs = {strides}};
  const Slot source = add_read(choice, input, strides);
  const Slot scales =
      add_weights(choice, group[0].inputs[1], epilogue->folding, "scales", channels,
                  [channels](const float*, const float* folded, float* to) { std::copy_n(folded, channels, to); });
  const Tail tail(choice, *epilogue, strides, false);
  const Index pixels = input.type.count() / channels;
  const int threads = threads_for(8 * static_cast<double>(pixels * channels), pixels, tuning.threads);
  choice.kernel = stateless([=, depthwise = tuning.routines->depthwise](Addresses addresses) {
    in_parallel(threads, [&](int part) {
      const Range own = share_of(pixels, part, threads);
      const float* first = floats_at(addresses, source) + own.begin * channels;
      const float* weights = floats_at(addresses, scales);
      depthwise({&first, &weights, 1, channels, own.size(), channels, output_of(addresses) + own.begin * channels},
                tail.at(addresses, 0, 0));
    });
  });
  return choice;
}

}  // namespace tandem::cpu::tiled
