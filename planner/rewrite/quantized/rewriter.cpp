#include "planner/rewrite/quantized/rewriter.h"

#include <utility>

#include "base/elements.h"
#include "base/narrow_types.h"
#include "planner/sizes/size_tracer.h"

namespace tandem::quantized {

std::vector<double> numbers_of(const Operand& constant) {
  std::vector<double> numbers;
  with_elements(constant.constant, [&](auto elements) { numbers.assign(elements.begin(), elements.end()); });
  return numbers;
}

void Rewriter::run() {
  for (TypedNode& node : std::exchange(graph_.nodes, {})) {
    node_ = std::move(node);
    const Call& call = node_.calls.front();
    if (!node_.landing_storage && call.outputs.size() == 1 && rewrite(call)) {
      graph_.nodes.back().calls.front().outputs = call.outputs;
    } else {
      graph_.nodes.push_back(std::move(node_));
    }
    note_writers();
  }
  remove_unused_nodes(graph_);
}

void Rewriter::note_writers() {
  writers_.resize(graph_.values.size(), no_node);
  for (; noted_ < graph_.nodes.size(); ++noted_) {
    for (const Operand& output : graph_.nodes[noted_].calls.front().outputs) {
      if (output) writers_[output.value] = static_cast<int>(noted_);
    }
  }
}

std::optional<TypedNode> Rewriter::writer_of(const Operand& operand) const {
  const int writer = operand && std::cmp_less(operand.value, writers_.size()) ? writers_[operand.value] : no_node;
  return writer != no_node && graph_.nodes[writer].device == node_.device ? std::optional(graph_.nodes[writer])
                                                                          : std::nullopt;
}

bool Rewriter::is_fixed(const Operand& operand) const {
  return !operand || (operand.constant && (!graph_.tracer || graph_.tracer->is_literal(operand)));
}

bool Rewriter::is_uniform(const Call& call) const {
  const auto is_number = [&](const Operand& input) { return input.rank() == 0 && is_fixed(input); };
  if (!is_number(call.inputs[1]) || !is_number(call.inputs[2])) return false;
  const double scale = numbers_of(call.inputs[1]).front();
  return scale > 0x1p-60 && scale < 0x1p60;
}

std::optional<TypedNode> Rewriter::dequantizer_of(const Operand& operand, bool of_weights) const {
  std::optional<TypedNode> node = writer_of(operand);
  if (!node || !node->calls.front().is("Dequantize") || operand.dtype() != DType::float32) return std::nullopt;
  const Operand& codes = node->calls.front().inputs[0];
  return is_8_bit_integer(codes.dtype()) && bool(codes.constant) == of_weights && is_uniform(node->calls.front())
             ? node
             : std::nullopt;
}

bool Rewriter::has_kernel_for(Call call) const {
  call.outputs[0].type = call.op->infer(call).front();
  return (*folding_.targets)(node_.device).keeps_whole(call);
}

Call Rewriter::call_of(std::string_view op, std::vector<Operand> inputs, const Attributes& attrs) {
  const Operator* found = find_operator(op);
  return {found, complete_attributes(*found, attrs), std::move(inputs), {{.value = 0}}};
}

Operand Rewriter::add(Call call, std::optional<int> origin) {
  const std::string name = graph_.values[node_.calls.front().outputs[0].value].name;
  return expander_.expand(std::move(call), {origin.value_or(node_.origins.front()), node_.device, name}).front();
}

Operand Rewriter::add(std::string_view op, std::vector<Operand> inputs, const Attributes& attrs) {
  return add(call_of(op, std::move(inputs), attrs));
}

Operand Rewriter::reshaped(const Operand& operand, const Shape& shape) {
  if (!operand || operand.shape() == shape) return operand;
  return add("Reshape", {operand, list(shape)}, {{"allowzero", 1}});
}

}  // namespace tandem::quantized
