#include "planner/rewrite/typed_graph.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "planner/sizes/size_tracer.h"

namespace tandem {

Operand add_value(TypedGraph& graph, const TensorType& type, const Operand& namesake, Tensor constant) {
  Operand operand{static_cast<ValueId>(graph.values.size()), type, std::move(constant)};
  graph.values.push_back({.name = graph.values[namesake.value].name, .operand = operand});
  return operand;
}

Operand add_constant(TypedGraph& graph, const Tensor& tensor, const Operand& namesake) {
  return add_value(graph, tensor.type(), namesake, tensor);
}

Call new_call(TypedGraph& graph, std::string_view op, std::vector<Operand> inputs, const Attributes& attrs) {
  const Operator* found = find_operator(op);
  Call call{found,
            complete_attributes(*found, attrs),
            std::move(inputs),
            {{.value = static_cast<ValueId>(graph.values.size())}}};
  call.outputs[0] = add_value(graph, found->infer(call).front(), call.inputs[0]);
  if (graph.tracer) graph.tracer->infer(call);
  return call;
}

bool is_fixed_constant(const TypedGraph& graph, const Operand& operand) {
  return operand.constant && !graph.values[operand.value].follows_sizes &&
         (!graph.tracer || graph.tracer->is_literal(operand));
}

TypedNode cast_node(const Operand& from, const Operand& to, const TypedNode& beside) {
  const Operator* op = find_operator("Cast");
  const Attributes attrs = complete_attributes(*op, {{"to", static_cast<std::int64_t>(to.dtype())}});
  return {{{op, attrs, {from}, {to}}}, beside.origins, beside.device};
}

std::vector<std::vector<int>> all_readers(const TypedGraph& graph) {
  std::vector<std::vector<int>> readers(graph.values.size());
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    for (const Operand& input : graph.nodes[index].calls.front().inputs) {
      if (input) readers[input.value].push_back(index);
    }
  }
  for (const ValueId output : graph.outputs) {
    if (output != no_value) readers[output].push_back(no_node);
  }
  return readers;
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

void replace_nodes(TypedGraph& graph, Replacements replacements) {
  if (replacements.empty()) return;
  std::vector<TypedNode> old = std::exchange(graph.nodes, {});
  for (int index = 0; index < std::ssize(old); ++index) {
    if (const auto found = replacements.find(index); found != replacements.end()) {
      std::ranges::move(found->second, std::back_inserter(graph.nodes));
    } else {
      graph.nodes.push_back(std::move(old[index]));
    }
  }
  remove_unused_nodes(graph);
}

}  // namespace tandem
