#include "planner/placement/tables.h"

#include <algorithm>
#include <set>

namespace tandem {
namespace {

// For each node, whether a shape needs its result as a constant.
std::vector<bool> deciding_nodes(const Graph& graph, const Placement& placement, const std::vector<int>& producers) {
  std::vector<bool> decides(graph.nodes.size());
  for (std::size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    const bool is_folded = placement.nodes[index].folded;
    if (is_folded && node.op->padded) decides[index] = true;
    const bool needs_all = decides[index] && is_folded && !node.op->reads_only_types;
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      if (node.inputs[input] == no_value || producers[node.inputs[input]] == no_node) continue;
      if (needs_all || std::ranges::count(node.op->shape_inputs, input) > 0)
        decides[producers[node.inputs[input]]] = true;
    }
  }
  return decides;
}

std::vector<bool> find_tables(const Graph& graph, const Placement& placement, const std::vector<int>& producers) {
  const std::vector<bool> decides = deciding_nodes(graph, placement, producers);
  std::vector<bool> is_table(graph.nodes.size());
  const auto reads_table = [&](ValueId input) {
    return input != no_value && producers[input] != no_node && is_table[producers[input]];
  };
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    if (!placement.nodes[index].folded || decides[index] || node.op->reads_only_types) continue;
    is_table[index] = !graph.is_evaluated(node) &&
                      (graph.has_variable_shape_input(node) || std::ranges::any_of(node.inputs, reads_table));
  }
  return is_table;
}

}  // namespace

void place_tables(Graph& graph, const Targets& targets, Placement& placement) {
  const std::vector<int> producers = graph.producers();
  const std::vector<bool> is_table = find_tables(graph, placement, producers);
  std::vector<std::set<DeviceId>> readers(graph.nodes.size());
  for (std::size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    NodePlacement& placed = placement.nodes[index];
    if (is_table[index]) {
      const DeviceId shared = readers[index].size() == 1 ? *readers[index].begin() : host_device;
      const bool joins = std::ranges::binary_search(placement.devices, shared) && !targets(shared).refuses(*node.op);
      placed = {node.is_copy() ? placed.device : joins ? shared : host_device, "made for its readers in each run"};
      for (const ValueId output : node.outputs) {
        if (output != no_value) graph.values[output].storage_id.reset();
      }
    }
    for (const ValueId input : node.inputs) {
      const int producer = input == no_value || placed.folded ? no_node : producers[input];
      if (producer != no_node && is_table[producer]) readers[producer].insert(placed.device);
    }
  }
}

}  // namespace tandem
