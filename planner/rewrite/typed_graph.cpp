#include "planner/rewrite/typed_graph.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace tandem {

TypedNode cast_node(const Operand& from, const Operand& to, const TypedNode& beside) {
  const Operator* op = find_operator("Cast");
  const Attributes attrs = complete_attributes(*op, {{"to", static_cast<std::int64_t>(to.dtype())}});
  return {{{op, attrs, {from}, {to}}}, beside.origins, beside.device};
}

std::vector<int> sole_readers(const TypedGraph& graph) {
  constexpr int several_nodes = -2;
  std::vector<int> reader(graph.values.size(), no_node);
  for (int index = 0; index < static_cast<int>(graph.nodes.size()); ++index) {
    for (const Operand& input : graph.nodes[index].calls.front().inputs) {
      if (!input) continue;
      int& sole = reader[input.value];
      sole = sole == no_node || sole == index ? index : several_nodes;
    }
  }
  for (const ValueId output : graph.outputs) {
    if (output != no_value) reader[output] = several_nodes;
  }
  return reader;
}

void remove_unused_nodes(TypedGraph& graph) {
  std::vector<bool> is_read(graph.values.size());
  std::set<std::pair<ValueId, DeviceId>> idle_landings;
  for (const TypedNode& node : graph.nodes) {
    if (node.landing_storage) idle_landings.emplace(node.calls.front().inputs.front().value, node.device);
  }
  const auto note_read = [&](ValueId value, DeviceId device) {
    if (value == no_value) return;
    is_read[value] = true;
    idle_landings.erase({value, device});
  };
  for (const ValueId output : graph.outputs) note_read(output, host_device);
  for (TypedNode& node : std::views::reverse(graph.nodes)) {
    const Call& call = node.calls.front();
    const auto is_needed = [&](const Operand& output) { return output && is_read[output.value]; };
    if (node.landing_storage ? idle_landings.contains({call.inputs.front().value, node.device})
                             : std::ranges::none_of(call.outputs, is_needed)) {
      node.calls.clear();
    } else {
      for (const Operand& input : call.inputs) note_read(input.value, node.device);
    }
  }
  std::erase_if(graph.nodes, [](const TypedNode& node) { return node.calls.empty(); });
}

}  // namespace tandem
