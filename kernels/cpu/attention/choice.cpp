#include "graph/ops/nn/attention.h"
#include "kernels/cpu/attention/attention.h"

namespace tandem::cpu::tiled {

// The Target converts a 16-bit constant.
Heads Heads::read(KernelChoice& choice, const Operand& operand, const Shape& shape, bool contiguous) {
  Strides strides = operand.layout.strides;
  if (contiguous && operand.shape().back() > 1 && strides.back() != 1) strides = row_major(operand.shape());
  const DType dtype = operand.constant ? DType::float32 : operand.dtype();
  return {add_read(choice, operand, strides), broadcast_strides(operand.shape(), strides, shape), dtype,
          static_cast<Index>(size_of(dtype))};
}

bool keeps_attention(const Call& call) {
  using namespace ops::ranged;
  if (!ops::is_attention_kernel(call) || call.outputs[0].dtype() != DType::float32) return false;
  const Index count = call.inputs[keys].shape()[2];
  const bool masks_each_key = !call.has_input(mask) || call.has_input(ends) ||
                              (call.inputs[mask].rank() > 0 && call.inputs[mask].shape().back() == count);
  return call.inputs[keys].type.count() > 0 && count <= longest_listed_axis && masks_each_key;
}

std::optional<KernelChoice> choose_attention(const Group& group, const Tuning& tuning) {
  using namespace ops::ranged;
  constexpr Index most_lone_queries = 8;  // For each head of keys. Packing does not pay for so few.
  const Call& call = group.front();
  if (group.size() != 1 || !keeps_attention(call)) return std::nullopt;
  const Shape& shape = call.inputs[queries].shape();
  const auto has_rows = [&](Input input) { return call.inputs[input].layout.strides.back() == 1; };
  const bool are_few = shape[2] * shape[1] <= most_lone_queries * call.inputs[keys].shape()[1];
  const bool is_dense = call.is("DotProductAttention") && !(are_few && has_rows(keys) && has_rows(values));
  KernelChoice choice = is_dense ? dense_attention(call, tuning) : ranged_attention(call, tuning);
  choice.name = "tiled:attention";
  // The heads of a query lie together, so joining them is a view.
  const Index width = call.outputs[0].shape()[3];
  choice.outputs = {{shape[2] * shape[1] * width, width, shape[1] * width, 1}};
  return choice;
}

}  // namespace tandem::cpu::tiled
