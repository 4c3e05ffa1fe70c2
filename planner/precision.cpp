#include "planner/precision.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "graph/reals.h"

namespace tandem {
namespace {

constexpr auto heavy_operators = std::to_array<std::string_view>({"Conv", "DotProductAttention", "Gemm", "MatMul"});

// None of these sums many terms in its operands' type, or magnifies a rounding as Exp and Pow do.
constexpr auto light_operators =
    std::to_array<std::string_view>({"Add", "AveragePool", "BatchNormalization", "Clip", "Concat", "Gelu",
                                     "HardSigmoid", "HardSwish", "LayerNormalization", "LeakyRelu", "MaxPool", "Mul",
                                     "RMSNormalization", "ReduceMean", "Relu", "Sigmoid", "Swish", "Tanh"});

bool is_among(std::span<const std::string_view> names, const Call& call) {
  return std::ranges::find(names, call.op->name) != names.end();
}

bool is_activation(const Operand& operand) { return operand && !operand.constant && operand.dtype() == DType::float32; }

class Retyper {
 public:
  explicit Retyper(TypedGraph& graph) : graph_(graph) {}

  bool suits(const Call& call) const {
    if (call.outputs.empty() || !is_activation(call.outputs.front())) return false;
    if (!is_among(heavy_operators, call)) {
      if (!call.op->view && !is_among(light_operators, call)) return false;
      const auto needs_cast = [&](const Operand& in) {
        return is_activation(in) ? !computed_.contains(in.value) : in.constant && call.is("Concat");
      };
      if (std::ranges::any_of(call.inputs, needs_cast)) return false;
    }
    return std::ranges::none_of(call.inputs, overflows_half, &Operand::constant);
  }

  // Each float32 result stays defined, by a cast that is dropped if nothing reads it.
  void add_in_half(TypedNode node) {
    Call& call = node.calls.front();
    for (Operand& input : call.inputs) {
      if (is_activation(input)) input = narrowed(input, node);
    }
    std::vector<TypedNode> casts;
    for (Operand& output : call.outputs) {
      if (!is_activation(output)) continue;
      const Operand half = computed_[output.value] = add_twin(output);
      TypedValue& wide = graph_.values[output.value];
      graph_.values[half.value].in_file = std::exchange(wide.in_file, false);
      graph_.values[half.value].pool = std::exchange(wide.pool, std::nullopt);
      casts.push_back(cast(half, std::exchange(output, half), node));
    }
    graph_.nodes.push_back(std::move(node));
    graph_.nodes.insert(graph_.nodes.end(), casts.begin(), casts.end());
  }

 private:
  Operand add_twin(const Operand& wide) {
    Operand half{.value = static_cast<ValueId>(graph_.values.size()), .type = {DType::float16, wide.shape()}};
    graph_.values.push_back({.name = graph_.values[wide.value].name, .operand = half});
    return half;
  }

  Operand narrowed(const Operand& wide, const TypedNode& reader) {
    if (const auto found = computed_.find(wide.value); found != computed_.end()) return found->second;
    Operand& half = cast_down_[{wide.value, reader.device}];
    if (!half) {
      half = add_twin(wide);
      graph_.nodes.push_back(cast(wide, half, reader));
    }
    return half;
  }

  static TypedNode cast(const Operand& from, const Operand& to, const TypedNode& beside) {
    const Operator* op = find_operator("Cast");
    const Attributes attrs = complete_attributes(*op, {{"to", static_cast<std::int64_t>(to.dtype())}});
    return {{{op, attrs, {from}, {to}}}, beside.origins, beside.device};
  }

  TypedGraph& graph_;
  std::map<ValueId, Operand> computed_;  // The float16 results, by the float32 values that they stand for.
  std::map<std::pair<ValueId, DeviceId>, Operand> cast_down_;
};

}  // namespace

void use_half_precision(TypedGraph& graph, const Targets& targets) {
  const auto prefers_half = [&](const TypedNode& node) { return targets(node.device).prefers_half(); };
  if (std::ranges::none_of(graph.nodes, prefers_half)) return;
  Retyper retyper(graph);
  for (TypedNode& node : std::exchange(graph.nodes, {})) {
    if (prefers_half(node) && retyper.suits(node.calls.front())) {
      retyper.add_in_half(std::move(node));
    } else {
      graph.nodes.push_back(std::move(node));
    }
  }
  remove_unused_nodes(graph);
}

}  // namespace tandem
