#include "runtime/compile/guessed_plan.h"

#include <algorithm>
#include <set>

namespace tandem {
namespace {

// A length that few fixed sizes equal.
constexpr std::int64_t short_length = 7;

std::optional<Plan> try_plan(const Compiler& compiler, const std::vector<Binding>& inputs) {
  try {
    return compiler.plan_range(inputs, {}, 0, {});
  } catch (const Error&) {
    return std::nullopt;
  }
}

// A free first axis is 1, as for a batch, and any other has `length`. If a model takes both tokens and reals with free
// lengths, the reals are a cache, and have `cached`.
std::optional<Plan> plan_for_lengths(const Compiler& compiler, std::int64_t length, std::int64_t cached) {
  const std::vector<InputSpec>& specs = compiler.graph().input_specs;
  const bool takes_tokens =
      std::ranges::any_of(specs, [](auto& spec) { return !is_floating(spec.dtype) && !fixed_type(spec); });
  std::vector<Binding> inputs;
  for (const InputSpec& spec : specs) {
    Shape shape;
    for (const Dim& dim : spec.dims) {
      shape.push_back(dim.size >= 0                             ? dim.size
                      : shape.empty()                           ? 1
                      : takes_tokens && is_floating(spec.dtype) ? cached
                                                                : length);
    }
    inputs.push_back({{spec.dtype, shape}, host_device});
  }
  return try_plan(compiler, inputs);
}

// The form of a convolution's weights depends on the size of the image.
bool convolves(std::string_view ops) { return ops.find("Conv") != std::string_view::npos; }

}  // namespace

std::optional<GuessedPlan> guess_plan(const Compiler& compiler) {
  const Graph& graph = compiler.graph();
  const auto multiplies = [](const Node& node) {
    return node.op->name.find("MatMul") != std::string::npos || node.op->name == "Gemm";
  };
  if (!compiler.budgets().empty() || !graph.own_operators.empty() || std::ranges::none_of(graph.nodes, multiplies)) {
    return std::nullopt;
  }
  if (graph.state) {
    std::optional<Plan> plan = try_plan(compiler, compiler.host_inputs());
    return plan ? std::optional(GuessedPlan{std::move(*plan), {}, true}) : std::nullopt;
  }
  // A GPU would compile kernels for a guessed length.
  if (compiler.placement().devices.size() == 1 &&
      std::ranges::none_of(graph.nodes, [](const Node& node) { return convolves(node.op->name); })) {
    if (std::optional<Plan> plan = plan_for_lengths(compiler, short_length, 0))
      return GuessedPlan{std::move(*plan), {}, true};
  }
  std::optional<Plan> plan = plan_for_lengths(compiler, 1, 1);
  if (!plan) return std::nullopt;
  std::set<int> seen;
  std::vector<Weight> weights;
  for (const Step& step : plan->steps) {
    if (step.kind != Step::Kind::launch || convolves(plan->kernels[step.index].ops)) continue;
    for (const ByteRange& read : step.reads) {
      if (read.space == Space::weight && seen.insert(read.index).second) weights.push_back(plan->weights[read.index]);
    }
  }
  return GuessedPlan{std::move(*plan), std::move(weights)};
}

std::vector<Weight> weights_at_load(const Compiler& compiler) {
  if (compiler.has_fixed_inputs()) return compiler.plan_from_host().weights;
  const std::optional<GuessedPlan> guess = guess_plan(compiler);
  if (!guess) return {};
  return guess->is_worth_keeping ? guess->plan.weights : guess->lasting_weights;
}

}  // namespace tandem
