#include "planner/rewrite/retyper.h"

namespace tandem {

std::optional<DeviceId> Retyper::twin_device(const Operand& operand) const {
  const auto found = computed_.find(operand.value);
  return found == computed_.end() ? std::nullopt : std::optional(found->second.second);
}

void Retyper::retype(TypedNode node, const Filter& changes, const Filter& reads_twin) {
  Call& call = node.calls.front();
  for (Operand& input : call.inputs) {
    if (!input || !changes(input)) continue;
    input = twin_device(input) && reads_twin(input) ? computed_.at(input.value).first : cast_for(node, input);
  }
  std::vector<TypedNode> casts;
  for (Operand& output : call.outputs) {
    if (!output || !changes(output)) continue;
    const Operand twin = add_twin(output);
    computed_.emplace(output.value, std::pair(twin, node.device));
    TypedValue& original = graph_.values[output.value];
    graph_.values[twin.value].in_file = std::exchange(original.in_file, false);
    graph_.values[twin.value].storage_id = std::exchange(original.storage_id, std::nullopt);
    casts.push_back(cast_node(twin, std::exchange(output, twin), node));
  }
  keep(std::move(node));
  graph_.nodes.insert(graph_.nodes.end(), casts.begin(), casts.end());
}

Operand Retyper::add_twin(const Operand& original) {
  Operand twin{.value = static_cast<ValueId>(graph_.values.size()), .type = {to_, original.shape()}};
  graph_.values.push_back({.name = graph_.values[original.value].name, .operand = twin});
  return twin;
}

Operand Retyper::cast_for(const TypedNode& reader, const Operand& original) {
  Operand& twin = cast_[{original.value, reader.device}];
  if (!twin) {
    twin = add_twin(original);
    keep(cast_node(original, twin, reader));
  }
  return twin;
}

}  // namespace tandem
