#include "planner/typed_graph.h"

#include <algorithm>
#include <set>

namespace tandem {

void remove_unused_nodes(TypedGraph& graph) {
  std::vector<std::set<DeviceId>> read_on(graph.values.size());
  for (const ValueId output : graph.outputs) {
    if (output != no_value) read_on[output].insert(host_device);
  }
  std::vector<TypedNode> used;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const Call& call = node->calls.front();
    const auto is_read = [&](const Operand& output) { return output && !read_on[output.value].empty(); };
    const bool needed = node->landing_pool ? read_on[call.inputs.front().value].contains(node->device)
                                           : std::ranges::any_of(call.outputs, is_read);
    if (!needed) continue;
    for (const Operand& input : call.inputs) {
      if (input) read_on[input.value].insert(node->device);
    }
    used.push_back(std::move(*node));
  }
  graph.nodes.assign(std::make_move_iterator(used.rbegin()), std::make_move_iterator(used.rend()));
}

}  // namespace tandem
