#include "kernels/cpu/tiled/channel_scaling.h"

namespace tandem::cpu::tiled {
namespace {

// Which input of a Mul is a gate for the other.
std::optional<std::size_t> gate_of(const Call& call) {
  const TensorType& image = call.outputs[0].type;
  if (!call.is("Mul") || image.dtype != DType::float32 || image.rank() < 3) return std::nullopt;
  Shape each_channel(image.rank(), 1);
  std::copy_n(image.shape.begin(), 2, each_channel.begin());
  for (const std::size_t side : {1, 0}) {
    const Operand& other = call.inputs[1 - side];
    if (call.inputs[side].shape() == each_channel && other.type == image && !other.constant &&
        image.shape != each_channel)
      return side;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Epilogue> match_batch_norm(std::span<const Call> calls) {
  const Call& call = calls.front();
  if (calls.size() > 2 || !call.is("BatchNormalization") || call.outputs[0].dtype() != DType::float32)
    return std::nullopt;
  Epilogue epilogue;
  epilogue.affine.channels = call.inputs[0].shape()[1];
  epilogue.affine.steps.push_back({ChannelAffine::Step::Kind::normalize, call.attrs.real("epsilon")});
  for (const Operand& source : std::span(call.inputs).subspan(1)) {
    if (!source.constant || source.dtype() == DType::float64) return std::nullopt;
    epilogue.affine.sources.push_back(source.value);
  }
  if (calls.size() == 1) return epilogue;
  const Call& last = calls.back();
  epilogue.activation = match_activation(last);
  return epilogue.activation && last.inputs[0].value == call.outputs[0].value ? std::optional(epilogue) : std::nullopt;
}

Slot add_scales(KernelChoice& choice, const Call& batch_norm, const Epilogue& epilogue) {
  const Index channels = epilogue.affine.channels;
  return add_weights(choice, batch_norm.inputs[1], epilogue.affine, "scales", channels,
                     [channels](const float*, const float* folded, float* to) { std::copy_n(folded, channels, to); });
}

bool ChannelScaling::suits(std::span<const Call> calls, const std::vector<Operand>& parts,
                           const simd::Routines& routines) {
  const Call& first = calls.front();
  const bool is_gate = calls.size() == 1 && gate_of(first) && parts.front().value == first.inputs[0].value;
  const auto fills_vectors = [&](const Operand& part) { return part.shape()[1] >= routines.lanes; };
  return (is_gate || match_batch_norm(calls)) && std::ranges::all_of(parts, fills_vectors);
}

ChannelScaling::ChannelScaling(KernelChoice& choice, std::span<const Call> calls, const std::vector<Operand>& parts,
                               const simd::Routines& routines)
    : routines_(&routines), channels_(calls.front().outputs[0].shape()[1]) {
  const Call& first = calls.front();
  area_ = first.outputs[0].type.count() / channels_;
  if (const std::optional<std::size_t> side = gate_of(first)) {
    const Operand& gate = first.inputs[*side];
    parts_ = read_parts(choice, {first.inputs[1 - *side]});
    scales_ = add_read(choice, gate, row_major(gate.shape()));
    area_ /= gate.shape()[0];
  } else if (const std::optional<Epilogue> epilogue = match_batch_norm(calls)) {
    parts_ = read_parts(choice, parts);
    scales_ = add_scales(choice, first, *epilogue);
    tail_ = EpilogueOperands(choice, *epilogue, {}, false);
  }
}

void ChannelScaling::apply(Addresses addresses, Range pixels, float* to, Index stride) const {
  for (Index pixel = pixels.begin, count = 0; pixel < pixels.end; pixel += count, to += count * stride) {
    count = std::min(pixels.end - pixel, area_ - pixel % area_);
    for (const Part& part : parts_) {
      const float* first = part.pixel(addresses, pixel);
      const float* scales = floats_at(addresses, scales_) + pixel / area_ * channels_ + part.first_channel;
      simd::Finish finish = tail_.at(addresses, 0, 0);
      if (finish.bias != nullptr) finish.bias += part.first_channel;
      routines_->depthwise({&first, &scales, 1, part.stride, count, part.channels, to + part.first_channel, stride},
                           finish);
    }
  }
}

}  // namespace tandem::cpu::tiled
