#include "planner/rewrite/fusion/chains.h"

#include <algorithm>
#include <utility>

#include "planner/sizes/size_tracer.h"

namespace tandem {
namespace {

// A kernel might fold such a number into its weights, which would then be packed again for each set of shapes.
bool would_change_weights(const TypedGraph& graph, const Group& group) {
  const auto follows_sizes = [&](const Operand& in) { return in && graph.values[in.value].follows_sizes; };
  return !group.front().op->elementwise && std::ranges::any_of(group.back().inputs, follows_sizes);
}

bool fuses(const TypedGraph& graph, const Group& group, const Target& target) {
  if (would_change_weights(graph, group)) return false;
  const bool answer = target.fuses(group);
  if (graph.tracer) {
    graph.tracer->assume(Fingerprint::of("fuses", &target), group, Fingerprint::of(answer),
                         [&target](const Group& again) { return Fingerprint::of(target.fuses(again)); });
  }
  return answer;
}

// For each value, the most kernels that are not elementwise on any path to it.
std::vector<int> heavy_depths(const TypedGraph& graph) {
  std::vector<int> depths(graph.values.size());
  for (const TypedNode& node : graph.nodes) {
    const Call& call = node.calls.front();
    int depth = 0;
    for (const Operand& input : call.inputs) depth = std::max(depth, input ? depths[input.value] : 0);
    for (const Operand& output : call.outputs) {
      if (output) depths[output.value] = depth + (node.needs_kernel() && !call.op->elementwise ? 1 : 0);
    }
  }
  return depths;
}

// A sum of many layers' results would keep them all in memory until the last, if it were one kernel.
bool would_delay_sum(const TypedNode& node, const TypedNode& chain, const std::vector<int>& depths) {
  const auto adds_results = [](const Call& call) {
    return call.is("Add") && !call.inputs[0].constant && !call.inputs[1].constant &&
           call.inputs[0].type == call.inputs[1].type;
  };
  const Call& next = node.calls.front();
  return adds_results(next) && std::ranges::all_of(chain.calls, adds_results) &&
         depths[next.outputs[0].value] > depths[chain.calls.back().outputs[0].value];
}

// Moves the calls of `chain` to the front of `node` if the target wants them together.
bool absorb(const TypedGraph& graph, TypedNode& node, TypedNode& chain, const Target& target) {
  chain.calls.push_back(std::move(node.calls.front()));
  if (!fuses(graph, chain.calls, target)) {
    node.calls.front() = std::move(chain.calls.back());
    chain.calls.pop_back();
    return false;
  }
  chain.origins.push_back(node.origins.front());
  chain.absorbed.insert(chain.absorbed.end(), node.absorbed.begin(), node.absorbed.end());
  node = std::exchange(chain, {});
  return true;
}

}  // namespace

void fuse_chains(TypedGraph& graph, const Targets& targets) {
  const std::vector<int> reader = sole_readers(graph);
  const std::vector<int> depths = heavy_depths(graph);
  std::vector<std::vector<int>> chains_into(graph.nodes.size());
  for (int index = 0; index < static_cast<int>(graph.nodes.size()); ++index) {
    TypedNode& node = graph.nodes[index];
    if (!node.needs_kernel() || node.calls.front().op->own_kernel) continue;
    // The latest chain goes first: the node's other operands are ready by then, so nothing is put off.
    for (auto chain = chains_into[index].rbegin(); chain != chains_into[index].rend(); ++chain) {
      if (!targets(node.device).counts_launches() && would_delay_sum(node, graph.nodes[*chain], depths)) continue;
      if (absorb(graph, node, graph.nodes[*chain], targets(node.device))) break;
    }
    const std::vector<Operand>& outputs = node.calls.back().outputs;
    const int next = outputs.size() == 1 ? reader[outputs.front().value] : no_node;
    if (next >= 0 && graph.nodes[next].device == node.device) chains_into[next].push_back(index);
  }
  std::erase_if(graph.nodes, [](const TypedNode& node) { return node.calls.empty(); });
}

}  // namespace tandem
