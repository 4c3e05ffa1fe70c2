// The graph on which the rewriting passes work. Unlike a Graph, it has a known shape for every value.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/state.h"
#include "graph/target.h"

namespace tandem {

class SizeTracer;

// A kernel's worth of calls, or one view, or a Copy that only tells a transfer when to happen and where to land.
struct TypedNode {
  Group calls = {};
  std::vector<int> origins;  // For each call, the index in Graph::nodes of the node that it stands for.
  DeviceId device;
  std::optional<std::int64_t> landing_storage = {};  // Set for a Copy, which has no outputs.
  std::vector<int> absorbed = {};                    // Further nodes of the file that its calls were recognised from.

  bool needs_kernel() const { return !landing_storage && !calls.front().op->view; }
};

// Columns of a constant that is several matrices side by side.
struct JoinedPart {
  ValueId value = no_value;  // A constant, or nothing for zeros.
  std::size_t row_bytes = 0;
};

struct TypedValue {
  std::string name;
  bool in_file = false;  // Otherwise it is a step within an expanded node, and bears that node's name.
  Operand operand = {};
  std::optional<std::int64_t> storage_id = {};
  ValueId unrounded = no_value;  // For a 16-bit constant that was folded: the same in float32.
  bool follows_sizes = false;    // It is a constant that was computed from free sizes.
  // For a constant that is put together only as it is packed for its device. Its Tensor has no elements on the host.
  std::vector<JoinedPart> parts = {};
};

// For each of a Target's notes, the nodes of the file that it is about.
struct Fallbacks : std::map<std::string, std::set<int>> {
  void add(const std::string& note, int node) {
    if (!note.empty()) (*this)[note].insert(node);
  }
};

// A graph for one set of input shapes: every type is known, and only the work that the outputs need is left.
struct TypedGraph {
  std::vector<TypedValue> values = {};  // Indexed by Operand::value.
  std::vector<TypedNode> nodes = {};    // In dependency order.
  std::vector<ValueId> inputs = {};     // Here and in `outputs`, no_value stands for an absent one.
  std::vector<ValueId> outputs = {};
  std::size_t constant_bytes = 0;  // As in Plan.
  Fallbacks fallbacks = {};
  std::vector<StatePort> states = {};
  // If the plan is to serve other shapes too. A pass tells it of each call that it makes, and of each decision that
  // rests on more than which shapes are equal and which sizes are 0 or 1.
  std::shared_ptr<SizeTracer> tracer = {};
  // Shared by a model's plans: whether its attention has been seen with different lengths. See attention_padding.h.
  std::shared_ptr<std::atomic<bool>> lengths_vary = {};

  Operand unrounded_of(const Operand& operand) const {
    const ValueId id = operand ? values[operand.value].unrounded : no_value;
    return id == no_value ? Operand() : values[id].operand;
  }
};

// A new value, which bears the name of another.
Operand add_value(TypedGraph& graph, const TensorType& type, const Operand& namesake, Tensor constant = {});
Operand add_constant(TypedGraph& graph, const Tensor& tensor, const Operand& namesake);

// A call with one new output, which bears the name of its first input. The tracer is told of it.
Call new_call(TypedGraph& graph, std::string_view op, std::vector<Operand> inputs, const Attributes& attrs = {});

// Whether it is the same constant for all shapes.
bool is_fixed_constant(const TypedGraph& graph, const Operand& operand);

// Stands for the same node of the file as `beside`, on the same device.
TypedNode cast_node(const Operand& from, const Operand& to, const TypedNode& beside);

// For each value, the node of each read, with no_node for an output. None may be fused yet.
std::vector<std::vector<int>> all_readers(const TypedGraph& graph);

// For each value, the one node that reads it, or a negative number. None may be fused yet.
std::vector<int> sole_readers(const TypedGraph& graph);

// Drops the nodes that no output needs. None may be fused yet.
void remove_unused_nodes(TypedGraph& graph);

// Puts each list in the place of the node with that index, and then drops the nodes that are no longer needed.
using Replacements = std::map<int, std::vector<TypedNode>>;
void replace_nodes(TypedGraph& graph, Replacements replacements);

}  // namespace tandem
