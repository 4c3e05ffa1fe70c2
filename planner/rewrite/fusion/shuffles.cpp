#include "planner/rewrite/fusion/shuffles.h"

#include <algorithm>
#include <numeric>

#include "graph/ops/axes.h"
#include "planner/sizes/size_tracer.h"

namespace tandem {
namespace {

// The calls are a Concat, a Reshape and a Transpose.
bool is_shuffle(const Group& calls) {
  const std::vector<Operand>& parts = calls[0].inputs;
  Shape grouped = parts[0].shape();
  if (axis_of(calls[0]) != 1 || grouped.size() < 3 || !calls[2].attrs.has("perm")) return false;
  const auto is_alike = [&](const Operand& part) { return part.type == parts[0].type && !part.constant; };
  grouped.insert(grouped.begin() + 1, std::ssize(parts));
  Ints order(grouped.size());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[1], order[2]);
  return std::ranges::all_of(parts, is_alike) && calls[1].outputs[0].shape() == grouped &&
         calls[2].attrs.integers("perm") == order;
}

std::vector<TypedNode> stack_parts(TypedGraph& graph, const TypedNode& concat, const Operand& result) {
  std::vector<TypedNode> nodes;
  Call stack = concat.calls.front();
  const Operand axes = add_constant(graph, Tensor::of<std::int64_t>({1}, {2}), result);
  for (Operand& part : stack.inputs) {
    nodes.push_back({{new_call(graph, "Unsqueeze", {part, axes})}, concat.origins, concat.device});
    part = nodes.back().calls.front().outputs[0];
  }
  stack.attrs.set("axis", std::int64_t{2});
  stack.outputs = {result};
  if (graph.tracer) graph.tracer->infer(stack);
  nodes.push_back({{std::move(stack)}, concat.origins, concat.device});
  return nodes;
}

}  // namespace

void fold_shuffles(TypedGraph& graph) {
  const std::vector<int> reader = sole_readers(graph);
  const auto next = [&](int index, std::string_view op) {
    const ValueId result = graph.nodes[index].calls.front().outputs[0].value;
    if (reader[result] < 0 || graph.values[result].storage_id) return no_node;
    const TypedNode& node = graph.nodes[reader[result]];
    return node.device.is_host() && node.calls.front().is(op) ? reader[result] : no_node;
  };
  Replacements replacements;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const TypedNode& concat = graph.nodes[index];
    const int reshape = concat.device.is_host() && concat.calls.front().is("Concat") ? next(index, "Reshape") : no_node;
    const int transpose = reshape == no_node ? no_node : next(reshape, "Transpose");
    if (transpose == no_node) continue;
    const Group calls{concat.calls.front(), graph.nodes[reshape].calls.front(), graph.nodes[transpose].calls.front()};
    if (!is_shuffle(calls) || graph.values[calls[2].outputs[0].value].storage_id) continue;
    if (graph.tracer) {
      graph.tracer->assume(Fingerprint::of("shuffle"), calls, Fingerprint::of(true),
                           [](const Group& again) { return Fingerprint::of(is_shuffle(again)); });
    }
    replacements[transpose] = stack_parts(graph, concat, calls[2].outputs[0]);
    replacements[transpose].back().absorbed = {graph.nodes[reshape].origins[0], graph.nodes[transpose].origins[0]};
  }
  replace_nodes(graph, std::move(replacements));
}

}  // namespace tandem
