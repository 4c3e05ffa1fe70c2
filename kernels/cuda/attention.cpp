// Fused attention through cuDNN, which has engines only for the 16-bit types.

#include <cmath>

#include "kernels/cuda/dnn_call.h"

namespace tandem::cuda {
namespace {

constexpr std::size_t mask_slot = 3;

// The heads side by side, as a projection leaves them and as the next one wants them.
Strides heads_within_rows(const Shape& shape) {
  return {shape[1] * shape[2] * shape[3], shape[3], shape[1] * shape[3], 1};
}

DnnTensor read_mask(DnnCall& call, const Operand& mask) {
  DnnTensor tensor = call.read(mask, row_major(mask.shape()));
  tensor.shape.insert(tensor.shape.begin(), 4 - tensor.shape.size(), 1);
  tensor.strides = row_major(tensor.shape);
  return tensor;
}

// Layouts do not depend on how the operands lie, so that what keeps_attention is told holds for choose_attention.
std::optional<KernelChoice> choose(const Call& attention, DType dtype, const Context& context) {
  const auto fits = [](const Operand& operand) { return !operand || suits_dnn(operand.type); };
  const float scale = attention.attrs.real("scale");
  if (size_of(dtype) != 2 || !std::isfinite(scale) || !std::ranges::all_of(attention.inputs, fits) ||
      !fits(attention.outputs[0])) {
    return std::nullopt;
  }
  DnnCall call(dtype);
  const auto read = [&](const Operand& operand) { return call.read(operand, heads_within_rows(operand.shape())); };
  DnnAttention work{read(attention.inputs[0]), read(attention.inputs[1]), read(attention.inputs[2])};
  if (attention.has_input(mask_slot)) work.mask = read_mask(call, attention.inputs[mask_slot]);
  work.scale = scale;
  return call.finish("cudnn:attention", std::move(work), attention, context,
                     heads_within_rows(attention.outputs[0].shape()));
}

// The planner leaves a call in float32 if one of its constants would overflow.
bool overflows_half(const Operand& operand) {
  constexpr float largest_half = 65504;
  const auto overflows = [](float x) { return std::isfinite(x) && std::abs(x) > largest_half; };
  return operand.constant && std::ranges::any_of(operand.constant.values<const float>(), overflows);
}

}  // namespace

bool keeps_attention(const Call& call, const Context& context) {
  if (!call.is("DotProductAttention")) return false;
  const DType dtype = call.outputs[0].dtype();
  const bool retyped = dtype == DType::float32 && context.precision == Precision::fp16 &&
                       std::ranges::none_of(call.inputs, overflows_half);
  return choose(call, retyped ? DType::float16 : dtype, context).has_value();
}

std::optional<KernelChoice> choose_attention(const Group& group, const Context& context) {
  if (group.size() != 1 || !group.front().is("DotProductAttention")) return std::nullopt;
  return choose(group.front(), group.front().outputs[0].dtype(), context);
}

}  // namespace tandem::cuda
