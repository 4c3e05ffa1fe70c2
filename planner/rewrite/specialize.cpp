#include "planner/rewrite/specialize.h"

#include <algorithm>
#include <unordered_map>

#include "base/reals.h"
#include "base/text.h"
#include "graph/inputs.h"
#include "planner/rewrite/precision.h"

namespace tandem {
namespace {

constexpr ValueId not_visited = -2;

bool has_shape_inputs(const Call& call) {
  return std::ranges::all_of(call.op->shape_inputs,
                             [&](int index) { return !call.has_input(index) || call.inputs[index].constant; });
}

class Specializer final : public Expansion {
 public:
  Specializer(const Graph& graph, const Placement& placement, const Targets& targets, const Evaluator& evaluate,
              const FoldingLimit& limit)
      : graph_(graph),
        placement_(placement),
        targets_(targets),
        evaluate_(evaluate),
        folding_limit_(limit),
        typed_ids_(graph.values.size(), not_visited) {
    typed_.values.reserve(graph.values.size());
    for (std::size_t id = 0; id < graph.values.size(); ++id) {
      const Value& value = graph.values[id];
      if (value.constant) name(static_cast<ValueId>(id), known_value(value.constant));
    }
  }

  void set_input(std::size_t index, const Binding& binding) {
    Operand input;
    if (binding.elements) {
      input = known_value(binding.elements);
    } else if (!binding.absent) {
      input = binding.type.count() == 0 ? constant(Tensor(binding.type)) : make_value(binding.type);
    }
    name(graph_.inputs[index], input);
    typed_.inputs.push_back(input.value);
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

  Operand unrounded_of(const Operand& operand) const {
    const ValueId id = operand ? typed_.values[operand.value].unrounded : no_value;
    return id == no_value ? Operand() : typed_.values[id].operand;
  }

  Operand operand_of(ValueId id) const {
    return id == no_value || is_absent(id) ? Operand() : typed_.values[typed_ids_[id]].operand;
  }

  void visit(int index) {
    origin_ = index;
    const Node& node = graph_.nodes[index];
    if (graph_.is_evaluated(node)) return;
    std::vector<Operand> results(node.outputs.size());
    if (node.op->takes_absent || std::ranges::none_of(node.inputs, [&](ValueId id) { return is_absent(id); })) {
      results = located([&] { return graph_.locate(node); }, [&] { return apply(call_of(node)); });
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] != no_value) name(node.outputs[i], results.at(i));
    }
  }

  TypedGraph finish() && {
    for (const ValueId output : graph_.outputs) typed_.outputs.push_back(typed_ids_[output]);
    typed_.constant_bytes = folding_limit_.made_bytes();
    return std::move(typed_);
  }

  Operand constant(Tensor tensor) override {
    folding_limit_.count_constant(tensor.type());
    return known_value(std::move(tensor));
  }

  Operand blank(const TensorType& type) override {
    folding_limit_.count_constant(type);
    return known_value(Tensor(type));
  }

  std::vector<Operand> add(std::string_view op_name, std::vector<Operand> inputs, Attributes attrs,
                           std::size_t output_count) override {
    const Operator* op = find_operator(op_name);
    if (op == nullptr) throw Error({.code = ErrorCode::internal, .cause = concat("it expands to unknown ", op_name)});
    return apply({.op = op,
                  .attrs = complete_attributes(*op, attrs),
                  .inputs = std::move(inputs),
                  .outputs = std::vector<Operand>(output_count, {.value = 0})});
  }

 private:
  bool is_absent(ValueId id) const { return id != no_value && typed_ids_[id] == no_value; }

  Call call_of(const Node& node) {
    Call call{.op = node.op, .attrs = node.attrs};
    call.inputs.reserve(node.inputs.size());
    for (const ValueId input : node.inputs) call.inputs.push_back(operand_of(input));
    for (const ValueId output : node.outputs) call.outputs.push_back({.value = output});
    if (node.is_copy()) note_landing(call, graph_.values[node.outputs.front()].storage_id);
    return call;
  }

  Operand make_value(const TensorType& type) {
    const Operand operand{.value = static_cast<ValueId>(typed_.values.size()), .type = type};
    // One node can make a million values, and each takes a copy of its name until the file gives it another.
    constexpr std::size_t longest_name = 256;
    typed_.values.push_back(
        {.name = origin_ == no_node ? "" : abridged(graph_.nodes[origin_].name, longest_name), .operand = operand});
    return operand;
  }

  Operand known_value(Tensor tensor) {
    const ValueId id = make_value(tensor.type()).value;
    typed_.values[id].operand.constant = std::move(tensor);
    return typed_.values[id].operand;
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

  void note_landing(Call copy, std::optional<std::int64_t> storage_id) {
    if (!storage_id || copy.inputs.front().constant) return;
    copy.outputs.clear();
    typed_.nodes.push_back({{std::move(copy)}, {origin_}, placement_.nodes[origin_].device, storage_id});
  }

  std::vector<Operand> apply(Call call) {
    if (!has_shape_inputs(call)) {
      throw Error(
          {.code = ErrorCode::internal, .cause = concat("a shape input of ", call.op->name, " is not constant")});
    }
    if (call.op->padded) return {trim_padded(std::move(call))};
    if (call.op->expand) {
      if (auto results = call.op->expand(call, *this)) return std::move(*results);
    }
    const std::vector<TensorType> types = call.op->infer(call);
    bool has_elements = false;
    for (std::size_t i = 0; i < call.outputs.size(); ++i) {
      if (!call.outputs[i]) continue;
      has_elements |= types.at(i).count() > 0;
      call.outputs[i] = make_value(types[i]);
    }
    const DeviceId device = placement_.nodes[origin_].device;
    const bool known =
        !call.op->own_kernel && std::ranges::all_of(call.inputs, [](const Operand& in) { return !in || in.constant; });
    if (has_elements && call.op->decompose && (known || !targets_(device).keeps_whole(call))) {
      if (!known) typed_.fallbacks.add(targets_(device).note_on_parts(call), origin_);
      return call.op->decompose(call, *this);
    }
    if (has_elements && known && folds_in_float32(call)) return fold_in_float32(std::move(call));
    if (!has_elements || known) return fold(std::move(call), has_elements);
    typed_.nodes.push_back({.origins = {origin_}, .device = device});
    return typed_.nodes.back().calls.emplace_back(std::move(call)).outputs;
  }

  // Only a call on constants gets here: the others were split between two stages.
  Operand trim_padded(Call call) {
    const auto list_of = [&](std::int64_t number) { return constant(Tensor::of({1}, Ints{number})); };
    const std::vector<Operand> padded = add(call.op->padded->op, std::move(call.inputs), call.attrs, 2);
    return Expansion::add("Slice", {padded[0], list_of(0), padded[1], list_of(call.op->padded->axis)});
  }

  std::vector<Operand> fold(Call call, bool has_elements) {
    const bool computes = has_elements && !call.op->view;
    if (computes) folding_limit_.count_call(call);
    const std::vector<Tensor> computed = computes ? evaluate_(call) : std::vector<Tensor>();
    auto next = computed.begin();
    for (std::size_t i = 0; i < call.outputs.size(); ++i) {
      Operand& output = call.outputs[i];
      if (!output) continue;
      if (next != computed.end()) {
        output.constant = *next++;
      } else {
        output.constant = output.type.count() == 0 ? Tensor(output.type) : evaluate_view(call, i);
      }
      typed_.values[output.value].operand = output;
    }
    return std::move(call.outputs);
  }

  // As in a run, 16-bit arithmetic is not rounded between two nodes.
  bool folds_in_float32(const Call& call) const {
    const bool has_unrounded =
        std::ranges::any_of(call.inputs, [&](const Operand& in) { return bool(unrounded_of(in)); });
    if (call.is("Cast")) return has_unrounded && widens_reals(call);
    return is_16_bit_real(call.outputs.front().dtype()) && (has_unrounded || !only_moves_elements(call));
  }

  std::vector<Operand> fold_in_float32(Call call) {
    std::vector<Operand> outputs = call.outputs;
    for (Operand& input : call.inputs) {
      if (!is_16_bit_real(input.dtype())) continue;
      input = unrounded_of(input) ? unrounded_of(input) : constant(convert_reals(input.constant, DType::float32));
    }
    for (Operand& output : call.outputs) {
      if (is_16_bit_real(output.dtype())) output = make_value({DType::float32, output.shape()});
    }
    const std::vector<Operand> results = fold(std::move(call), true);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      Operand& output = outputs[i];
      if (!output) continue;
      if (is_16_bit_real(output.dtype())) typed_.values[output.value].unrounded = results[i].value;
      output.constant = convert_reals(results[i].constant, output.dtype());
      typed_.values[output.value].operand = output;
    }
    return outputs;
  }

  // Views of views share one owner: a chain of owners would be destroyed by recursion.
  Tensor evaluate_view(const Call& call, std::size_t output) {
    const Tensor& source = call.inputs.front().constant;
    const TensorType& type = call.outputs[output].type;
    const Layout layout = call.op->view(call, output, {row_major(source.shape())}).value();
    std::byte* first = source.data() + layout.offset * static_cast<std::int64_t>(size_of(type.dtype));
    if (same_layout(type.shape, layout.strides, row_major(type.shape))) {
      std::shared_ptr<const Tensor>& owner = owners_[call.inputs.front().value];
      if (!owner) owner = std::make_shared<Tensor>(source);
      return {type, first, owners_[call.outputs[output].value] = owner};
    }
    folding_limit_.count_constant(type);
    Tensor result(type);
    copy_strided(type, first, layout.strides, result.data(), row_major(type.shape));
    return result;
  }

  const Graph& graph_;
  const Placement& placement_;
  const Targets& targets_;
  const Evaluator& evaluate_;
  FoldingLimit folding_limit_;
  TypedGraph typed_;
  std::vector<ValueId> typed_ids_;                                     // For each of the graph's values.
  std::unordered_map<ValueId, std::shared_ptr<const Tensor>> owners_;  // Of constants that are or have views.
  int origin_ = no_node;
};

}  // namespace

void fold_constants(Graph& graph, const Placement& placement, const Targets& targets, const Evaluator& evaluate) {
  Specializer specializer(graph, placement, targets, evaluate, FoldingLimit(graph));
  for (std::size_t index = 0; index < graph.inputs.size(); ++index) {
    if (const auto type = fixed_type(graph.input_specs[index])) specializer.set_input(index, {*type});
  }
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    if (!specializer.has_inputs_of(node) || specializer.must_wait(node)) continue;
    specializer.visit(static_cast<int>(index));
    if (!placement.nodes[index].folded) continue;
    for (const ValueId output : node.outputs) {
      // One that float16 cannot hold is folded again for each plan, whose nodes may read it in float32.
      const Operand result = specializer.operand_of(output);
      if (output == no_value ||
          (result.dtype() == DType::float16 && overflows_float16(specializer.unrounded_of(result).constant)))
        continue;
      graph.values[output].constant = result.constant;
    }
  }
}

TypedGraph specialize(const Graph& graph, const Placement& placement, const std::vector<int>& order,
                      const std::vector<Binding>& inputs, const Targets& targets, const Evaluator& evaluate,
                      const FoldingLimit& limit) {
  Specializer specializer(graph, placement, targets, evaluate, limit);
  for (std::size_t index = 0; index < inputs.size(); ++index) specializer.set_input(index, inputs[index]);
  for (const int index : order) specializer.visit(index);
  TypedGraph typed = std::move(specializer).finish();
  remove_unused_nodes(typed);
  return typed;
}

}  // namespace tandem
