#include "planner/rewrite/specialize.h"

#include <algorithm>

#include "base/reals.h"
#include "graph/inputs.h"
#include "graph/loops.h"
#include "planner/sizes/size_tracer.h"

namespace tandem {
namespace {

constexpr ValueId not_visited = -2;

class Specializer {
 public:
  Specializer(const Graph& graph, const Placement& placement, const Folding& folding, const FreeSizes& free_sizes)
      : graph_(graph),
        placement_(placement),
        defers_(free_sizes.exist),
        typed_{.lengths_vary = free_sizes.lengths_vary},
        expander_(typed_, folding),
        typed_ids_(graph.values.size(), not_visited) {
    typed_.values.reserve(graph.values.size());
    for (std::size_t id = 0; id < graph.values.size(); ++id) {
      const Value& value = graph.values[id];
      if (value.constant) name(static_cast<ValueId>(id), expander_.add_constant(value.constant));
    }
  }

  void set_input(std::size_t index, const Binding& binding) {
    const Operand input = expander_.add_input(binding);
    name(graph_.inputs[index], input);
    typed_.inputs.push_back(input.value);
  }

  void start_tracing(const std::vector<Binding>& inputs) {
    std::vector<Operand> operands;
    for (const ValueId input : graph_.inputs) operands.push_back(operand_of(input));
    typed_.tracer = std::make_shared<SizeTracer>(inputs, operands);
  }

  // The nodes see float32 where a state is stored in float16.
  void widen_states(std::span<const StatePort> ports) {
    typed_.states.assign(ports.begin(), ports.end());
    for (const StatePort& port : ports) {
      if (port.tensor.is_narrowed && port.input >= 0)
        name(graph_.inputs[port.input], cast(graph_.inputs[port.input], DType::float32, port));
    }
  }

  bool has_inputs_of(const Node& node) const {
    return std::ranges::all_of(node.inputs,
                               [&](ValueId id) { return id == no_value || typed_ids_[id] != not_visited; });
  }

  // Whether the node's shapes need a value that only a run can give.
  bool must_wait(const Node& node) const {
    const auto is_unknown = [&](ValueId id) { return operand_of(id) && !operand_of(id).constant; };
    if (node.op->padded) return std::ranges::any_of(node.inputs, is_unknown);
    return std::ranges::any_of(node.op->shape_inputs, [&](std::size_t index) {
      return index < node.inputs.size() && is_unknown(node.inputs[index]);
    });
  }

  Operand unrounded_of(const Operand& operand) const { return typed_.unrounded_of(operand); }

  Operand operand_of(ValueId id) const {
    return id == no_value || is_absent(id) ? Operand() : typed_.values[typed_ids_[id]].operand;
  }

  void visit(int index) {
    const Node& node = graph_.nodes[index];
    if (graph_.is_evaluated(node)) return;
    const NodePlacement& placed = placement_.nodes[index];
    std::vector<Operand> results(node.outputs.size());
    if (node.op->takes_absent || std::ranges::none_of(node.inputs, [&](ValueId id) { return is_absent(id); })) {
      const bool defers = defers_ && !placed.folded;
      const Expander::Origin origin{index,        placed.device, node.name, defers, defers && resizes_first_input(node),
                                    placed.folded};
      results = located([&] { return graph_.locate(node); }, [&] { return expander_.expand(call_of(index), origin); });
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] == no_value) continue;
      name(node.outputs[i], results.at(i));
      if (results[i] && placed.folded && defers_) typed_.values[results[i].value].follows_sizes = true;
    }
  }

  Tensor keep_result(const Node& node, ValueId output, const Keeper& keep) {
    if (graph_.values[output].constant || !operand_of(output).constant) return operand_of(output).constant;
    std::vector<Tensor> inputs;
    for (const ValueId input : node.inputs) {
      if (const Tensor constant = operand_of(input).constant) inputs.push_back(constant);
    }
    Tensor& result = typed_.values[typed_ids_[output]].operand.constant;
    return result = keep(result, inputs);
  }

  TypedGraph finish() && {
    for (const ValueId output : graph_.outputs) typed_.outputs.push_back(typed_ids_[output]);
    for (const StatePort& port : typed_.states) {
      if (port.tensor.is_narrowed && port.output >= 0)
        typed_.outputs[port.output] = cast(graph_.outputs[port.output], DType::float16, port).value;
    }
    typed_.constant_bytes = expander_.made_bytes();
    return std::move(typed_);
  }

 private:
  bool is_absent(ValueId id) const { return id != no_value && typed_ids_[id] == no_value; }

  Operand cast(ValueId id, DType dtype, const StatePort& port) {
    Operand from = operand_of(id);
    if (!from || graph_.nodes.empty()) return from;
    const Operator* op = find_operator("Cast");
    const Call call{op, complete_attributes(*op, {{"to", static_cast<std::int64_t>(dtype)}}), {from}, {{.value = 0}}};
    return expander_.expand(call, {port.node, port.device, graph_.values[id].name}).front();
  }

  bool resizes_first_input(const Node& node) const {
    return graph_.has_variable_shape_input(node) && std::ranges::count(node.op->shape_inputs, 0) == 0;
  }

  Call call_of(int index) {
    const Node& node = graph_.nodes[index];
    Call call{.op = node.op, .attrs = node.attrs};
    call.inputs.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) call.inputs.push_back(operand_of(input));
    for (const ValueId output : node.outputs) call.outputs.push_back({.value = output});
    if (node.is_copy()) note_landing(call, index, graph_.values[node.outputs.front()].storage_id);
    return call;
  }

  // A value that the file names twice, as through an Identity, keeps the first name and its storage id.
  void name(ValueId id, const Operand& operand) {
    typed_ids_[id] = operand.value;
    if (!operand) return;
    TypedValue& value = typed_.values[operand.value];
    if (value.in_file) return;
    value.name = graph_.values[id].name;
    value.in_file = true;
    value.storage_id = graph_.values[id].storage_id;
  }

  void note_landing(Call copy, int origin, std::optional<std::int64_t> storage_id) {
    if (!storage_id || copy.inputs.front().constant) return;
    copy.outputs.clear();
    typed_.nodes.push_back({{std::move(copy)}, {origin}, placement_.nodes[origin].device, storage_id});
  }

  const Graph& graph_;
  const Placement& placement_;
  bool defers_;
  TypedGraph typed_;
  Expander expander_;
  std::vector<ValueId> typed_ids_;  // For each of the graph's values.
};

}  // namespace

void fold_constants(Graph& graph, const Placement& placement, const Targets& targets, const Evaluator& evaluate,
                    const Keeper& keep) {
  Specializer specializer(graph, placement, {&targets, &evaluate, FoldingLimit(graph)}, {});
  for (std::size_t index = 0; index < graph.inputs.size(); ++index) {
    if (const auto type = fixed_type(graph.input_specs[index])) specializer.set_input(index, {*type});
  }
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    if (steers_loop(node) || !specializer.has_inputs_of(node) || specializer.must_wait(node)) continue;
    try {
      specializer.visit(static_cast<int>(index));
    } catch (const Error&) {
      if (node.loop.empty()) throw;
      continue;  // A body need be valid only if it runs, and its plan will then meet the fault again.
    }
    if (!placement.nodes[index].folded) continue;
    for (const ValueId output : node.outputs) {
      // One that float16 cannot hold is folded again for each plan, whose nodes may read it in float32.
      const Operand result = specializer.operand_of(output);
      if (output == no_value ||
          (result.dtype() == DType::float16 && overflows_float16(specializer.unrounded_of(result).constant)))
        continue;
      graph.values[output].constant = specializer.keep_result(node, output, keep);
    }
  }
}

TypedGraph specialize(const Graph& graph, const Placement& placement, const std::vector<int>& order,
                      const std::vector<Binding>& inputs, const Folding& folding, const FreeSizes& free_sizes,
                      std::span<const StatePort> states) {
  Specializer specializer(graph, placement, folding, free_sizes);
  for (std::size_t index = 0; index < inputs.size(); ++index) specializer.set_input(index, inputs[index]);
  if (free_sizes.are_traced) specializer.start_tracing(inputs);
  specializer.widen_states(states);
  for (const int index : order) specializer.visit(index);
  TypedGraph typed = std::move(specializer).finish();
  remove_unused_nodes(typed);
  return typed;
}

}  // namespace tandem
