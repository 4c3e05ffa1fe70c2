#include "kernels/cpu/tiled/concat_input.h"

namespace tandem::cpu::tiled {
namespace {

// Above the operand's channels only if it is a slice of a channels-last image.
Index pixel_stride_of(const Operand& operand) {
  const Shape& shape = operand.shape();
  if (operand.layout.strides.empty()) return shape[1];  // Not yet known.
  Shape whole = shape;
  int axis = operand.rank() - 1;
  while (axis > 1 && shape[axis] == 1) --axis;
  whole[1] = std::max(shape[1], operand.layout.strides[axis]);
  const bool is_slice =
      axis > 1 && operand.layout.strides[1] == 1 && same_layout(shape, operand.layout.strides, channels_last(whole));
  return is_slice ? whole[1] : shape[1];
}

}  // namespace

std::optional<ConcatInput> split_concat(const Group& group) {
  const Call& first = group.front();
  if (!first.is("Concat"))
    return first.has_input(0) ? std::optional(ConcatInput{{first.inputs[0]}, group}) : std::nullopt;
  const Operand& whole = first.outputs[0];
  const Index axis = first.attrs.integer("axis");
  if (group.size() == 1 || whole.rank() < 3 || (axis != 1 && axis != 1 - whole.rank()) || whole.type.count() == 0 ||
      group[1].inputs[0].value != whole.value ||
      std::ranges::count(group[1].inputs, whole.value, &Operand::value) > 1) {
    return std::nullopt;
  }
  ConcatInput joined{first.inputs, {group.begin() + 1, group.end()}};
  std::erase_if(joined.parts, [](const Operand& part) { return part.type.count() == 0; });
  return joined;
}

std::vector<Part> read_parts(KernelChoice& choice, const std::vector<Operand>& operands) {
  std::vector<Part> parts;
  Index channel = 0;
  for (const Operand& operand : operands) {
    Shape whole = operand.shape();
    whole[1] = pixel_stride_of(operand);
    parts.push_back({add_read(choice, operand, channels_last(whole)), channel, operand.shape()[1], whole[1]});
    channel += parts.back().channels;
  }
  return parts;
}

}  // namespace tandem::cpu::tiled
