#include "cli/tolerance.h"

#include <algorithm>
#include <cmath>

#include "base/elements.h"
#include "cli/elements.h"

namespace tandem {
namespace {

constexpr double tolerance_of_16_bits = 2e-2;

bool gives_codes(const Node& node) {
  const std::string& op = node.op->name;
  return node.quantizes() || op.find("QLinear") != std::string::npos ||
         (op.ends_with(".QGemm") && node.inputs.size() > 7);
}

bool may_round_activations(const Node& node) {
  return node.attrs.has("accuracy_level") && node.attrs.integer("accuracy_level") == 4;
}

}  // namespace

// Both reduced precisions round to 11 bits, 5e-4, in each of a network's layers.
double tolerance_of(Precision precision) { return precision == Precision::fp32 ? 1e-4 : tolerance_of_16_bits; }

// float16 has 11 bits too, and bfloat16 has 8.
double tolerance_after(DType dtype) {
  return dtype == DType::float16 ? tolerance_of_16_bits : dtype == DType::bfloat16 ? 1e-1 : 0;
}

bool rounds_to_codes(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return gives_codes(node) || may_round_activations(node) || node.op->name.ends_with(".DynamicQuantizeMatMul");
  });
}

Allowance::Allowance(const Graph& graph, std::span<const int> nodes, const std::string& value, double tolerance)
    : relative_error(tolerance) {
  for (const int index : nodes) {
    const Node& node = graph.nodes[index];
    if (may_round_activations(node)) relative_error = std::max(relative_error, tolerance_of_16_bits);
    if (!gives_codes(node)) continue;
    const bool writes_it = std::ranges::any_of(
        node.outputs, [&](ValueId output) { return output != no_value && graph.values[output].name == value; });
    (writes_it ? is_codes : hides_codes) = true;
  }
}

double Allowance::error_between(const Tensor& actual, const Tensor& expected) const {
  const double error = tandem::relative_error(actual, expected);
  const bool are_reals = is_floating(actual.dtype());
  if (error <= relative_error || actual.type() != expected.type() || !(hides_codes || (is_codes && !are_reals)))
    return error;
  const auto numbers_of = [](const Tensor& tensor) {
    std::vector<double> numbers;
    with_elements(tensor, [&](auto elements) { numbers.assign(elements.begin(), elements.end()); });
    return numbers;
  };
  const std::vector<double> got = numbers_of(actual);
  const std::vector<double> wanted = numbers_of(expected);
  const double allowed = are_reals ? relative_error * std::max(std::ranges::max(wanted), -std::ranges::min(wanted)) : 1;
  std::size_t beyond = 0;
  for (std::size_t i = 0; i < got.size(); ++i) beyond += std::abs(got[i] - wanted[i]) <= allowed ? 0 : 1;
  constexpr std::size_t elements_for_each_tie = 1000;
  return beyond <= (hides_codes ? 1 + got.size() / elements_for_each_tie : 0) && !(are_reals && std::isinf(error))
             ? 0
             : error;
}

}  // namespace tandem
