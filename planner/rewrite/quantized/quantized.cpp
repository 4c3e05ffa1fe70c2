#include "planner/rewrite/quantized/quantized.h"

#include <algorithm>
#include <set>
#include <utility>

#include "planner/rewrite/quantized/rewriter.h"

namespace tandem {
namespace {

bool dequantizes(const TypedNode& node) { return node.calls.front().op->widens_weights; }

}  // namespace

void recognize_quantized(TypedGraph& graph, const Folding& folding) {
  if (std::ranges::none_of(graph.nodes, dequantizes)) return;
  quantized::rewrite_codes(graph, folding);
  quantized::rewrite_products(graph, folding);
  quantized::pack_narrow_weights(graph, folding);
}

void delay_dequantization(TypedGraph& graph) {
  if (std::ranges::none_of(graph.nodes, dequantizes)) return;
  std::vector<TypedNode> nodes = std::exchange(graph.nodes, {});
  std::vector<int> delayed(graph.values.size(), no_node);  // For each value, the node that has yet to write it.
  const auto catch_up_on = [&](std::vector<ValueId> needed) {
    std::set<int> due;
    while (!needed.empty()) {
      const int writer = needed.back() == no_value ? no_node : delayed[needed.back()];
      needed.pop_back();
      if (writer == no_node || nodes[writer].calls.empty() || !due.insert(writer).second) continue;
      std::ranges::transform(nodes[writer].calls.front().inputs, std::back_inserter(needed), &Operand::value);
    }
    for (const int index : due) graph.nodes.push_back(std::exchange(nodes[index], {}));
  };
  for (int index = 0; index < std::ssize(nodes); ++index) {
    const Call& call = nodes[index].calls.front();
    const auto is_delayed = [&](const Operand& input) { return input && delayed[input.value] != no_node; };
    const auto is_known = [&](const Operand& input) { return !input || input.constant || is_delayed(input); };
    const auto has_storage_id = [&](const Operand& output) { return output && graph.values[output.value].storage_id; };
    if (!nodes[index].landing_storage && (dequantizes(nodes[index]) || std::ranges::any_of(call.inputs, is_delayed)) &&
        std::ranges::all_of(call.inputs, is_known) && std::ranges::none_of(call.outputs, has_storage_id)) {
      for (const Operand& output : call.outputs) {
        if (output) delayed[output.value] = index;
      }
      continue;
    }
    std::vector<ValueId> inputs;
    std::ranges::transform(call.inputs, std::back_inserter(inputs), &Operand::value);
    catch_up_on(std::move(inputs));
    graph.nodes.push_back(std::exchange(nodes[index], {}));
  }
  catch_up_on(graph.outputs);
}

}  // namespace tandem
