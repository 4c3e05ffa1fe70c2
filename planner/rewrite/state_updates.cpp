#include "planner/rewrite/state_updates.h"

#include <algorithm>
#include <map>
#include <utility>

#include "graph/ops/axes.h"
#include "graph/ops/nn/attention.h"

namespace tandem {
namespace {

class StateUpdater {
 public:
  explicit StateUpdater(TypedGraph& graph)
      : graph_(graph),
        nodes_(std::exchange(graph.nodes, {})),
        writers_(graph.values.size(), no_node),
        uses_(graph.values.size()) {
    for (int index = 0; index < std::ssize(nodes_); ++index) {
      for (const Operand& input : call_at(index).inputs) {
        if (input) ++uses_[input.value];
      }
      for (const Operand& output : call_at(index).outputs) {
        if (output) writers_[output.value] = index;
      }
    }
    for (const ValueId output : graph.outputs) {
      if (output != no_value) ++uses_[output];
    }
  }

  void run() && {
    for (const StatePort& port : graph_.states) {
      if (port.input >= 0 && graph_.inputs[port.input] != no_value) note(port);
    }
    for (int index = 0; index < std::ssize(nodes_); ++index) {
      if (const auto update = updates_.find(index); update != updates_.end()) {
        add_update(std::move(nodes_[index]), *update->second);
      } else if (!nodes_[index].calls.empty()) {
        add(std::move(nodes_[index]));
      }
    }
    remove_unused_nodes(graph_);
  }

 private:
  const Call& call_at(int node) const { return nodes_[node].calls.front(); }
  Operand operand_of(ValueId value) const { return graph_.values[value].operand; }

  // What a Cast has made the value of, if one has.
  ValueId before_cast(ValueId value) const {
    const int writer = writers_[value];
    return writer != no_node && !nodes_[writer].calls.empty() && call_at(writer).is("Cast")
               ? call_at(writer).inputs[0].value
               : no_value;
  }

  void note(const StatePort& port) {
    const ValueId past = graph_.inputs[port.input];
    if (operand_of(past).constant) return;
    stored_[past] = operand_of(past);
    if (port.tensor.is_narrowed) narrowed_.insert(past);
    const auto as_stored = [&](ValueId value) {
      return port.tensor.is_narrowed && value != no_value ? before_cast(value) : value;
    };
    const ValueId present = port.output >= 0 ? graph_.outputs[port.output] : no_value;
    const ValueId next = as_stored(present);
    if (next == no_value) return;
    if (as_stored(next) == past) {
      graph_.outputs[port.output] = past;
      return;
    }
    const int writer = writers_[next];
    if (writer == no_node || nodes_[writer].calls.empty() || nodes_[writer].device != port.device || port.is_read_later)
      return;
    const Call& call = call_at(writer);
    const bool adds = port.tensor.kind == StateTensor::Kind::appended
                          ? call.is("Concat") && call.inputs.size() == 2
                          : port.tensor.kind == StateTensor::Kind::slotted && call.is("ScatterRows");
    if (!adds || axis_of(call) != port.tensor.axis || as_stored(call.inputs[0].value) != past || uses_[past] > 1 ||
        uses_[call.inputs[0].value] > 1 || call.inputs[1].type.count() == 0)
      return;
    updates_[writer] = &port;
    if (port.tensor.is_narrowed) nodes_[writers_[present]].calls.clear();
  }

  Operand twin_of(const Operand& operand, DType dtype) {
    const Operand twin{.value = static_cast<ValueId>(graph_.values.size()), .type = {dtype, operand.shape()}};
    graph_.values.push_back({.name = graph_.values[operand.value].name, .operand = twin});
    return twin;
  }

  void add_update(TypedNode node, const StatePort& port) {
    Call& call = node.calls.front();
    const Operand next = call.outputs[0];
    const Operand present = operand_of(graph_.outputs[port.output]);
    if (port.tensor.is_narrowed) {
      const Operand narrow = twin_of(call.inputs[1], present.dtype());
      graph_.nodes.push_back(cast_node(call.inputs[1], narrow, node));
      call.inputs[1] = narrow;
    }
    call.op = find_operator(call.is("Concat") ? "AppendRows" : "UpdateRows");
    call.inputs[0] = operand_of(graph_.inputs[port.input]);
    call.outputs[0] = stored_[next.value] = present;
    graph_.values[present.value].storage_id.reset();
    graph_.nodes.push_back(node);
    if (port.tensor.is_narrowed) graph_.nodes.push_back(cast_node(present, next, node));
  }

  void add(TypedNode node) {
    Call& call = node.calls.front();
    const auto is_stored = [&](std::size_t input) {
      return call.has_input(input) && stored_.contains(call.inputs[input].value);
    };
    if (call.is("Cast") && narrowed_.contains(call.inputs[0].value)) stored_[call.outputs[0].value] = call.inputs[0];
    if (call.op->view && is_stored(0)) note_view(node);
    using ops::ranged::keys, ops::ranged::values;
    if (ops::is_attention_kernel(call) && is_stored(keys) && is_stored(values) &&
        call.outputs[0].dtype() != DType::float64) {
      call.attrs = ops::AttentionOptions::of(call).attributes();
      call.op = find_operator("RangedAttention");
      for (const std::size_t input : {keys, values}) call.inputs[input] = stored_.at(call.inputs[input].value);
    }
    graph_.nodes.push_back(std::move(node));
  }

  // The same view of what is stored.
  void note_view(TypedNode node) {
    Call& view = node.calls.front();
    const Operand source = stored_.at(view.inputs[0].value);
    const bool is_same = std::exchange(view.inputs[0], source).value == source.value;
    for (Operand& output : view.outputs) {
      if (!output) continue;
      const Operand stored = is_same ? output : twin_of(output, source.dtype());
      stored_[output.value] = stored;
      output = stored;
    }
    if (!is_same) graph_.nodes.push_back(std::move(node));
  }

  TypedGraph& graph_;
  std::vector<TypedNode> nodes_;
  std::vector<int> writers_;
  std::vector<int> uses_;
  std::set<ValueId> narrowed_;
  std::map<int, const StatePort*> updates_;  // By node.
  std::map<ValueId, Operand> stored_;        // For a value that is part of a state: the same in the state's own type.
};

}  // namespace

void update_state_in_place(TypedGraph& graph) {
  if (!graph.states.empty()) StateUpdater(graph).run();
}

}  // namespace tandem
