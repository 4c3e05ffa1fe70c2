#include "kernels/cpu/tiled/concat_input.h"

namespace tandem::cpu::tiled {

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
    parts.push_back({add_read(choice, operand, channels_last(operand.shape())), channel, operand.shape()[1]});
    channel += parts.back().channels;
  }
  return parts;
}

}  // namespace tandem::cpu::tiled
