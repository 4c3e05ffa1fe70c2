#include "planner/symbolic/value_info.h"

#include <functional>
#include <numeric>

#include "graph/ops/axes.h"

namespace tandem::symbolic {

std::optional<TensorType> ValueInfo::fixed_type() const {
  const std::optional<Ints> sizes = shape ? fixed_sizes(*shape) : std::nullopt;
  return dtype && sizes ? std::optional(TensorType{*dtype, *sizes}) : std::nullopt;
}

const ValueInfo& InferenceContext::info(std::size_t input) const {
  if (!has(input)) throw Unproved();
  return *inputs[input];
}

Sizes InferenceContext::shape_of_rank(std::size_t input, std::size_t rank) const {
  Sizes sizes = info(input).shape.value_or(Sizes(rank));
  if (sizes.size() != rank) throw Unproved();
  return sizes;
}

Call InferenceContext::fixed_call() const {
  Call call{node.op, node.attrs, {}, std::vector<Operand>(node.outputs.size(), {.value = 0})};
  for (const ValueInfo* input : inputs) {
    call.inputs.push_back(input != nullptr ? Operand{0, proved(input->fixed_type()), input->constant} : Operand());
  }
  return call;
}

int InferenceContext::axis() const { return normalize_axis(attrs().integer("axis"), rank(0)); }

std::optional<Ints> InferenceContext::axes(std::size_t input, int rank) const {
  const std::optional<Ints> given = fixed_sizes(elements(input));
  return given ? std::optional(normalize_axes(*given, rank)) : std::nullopt;
}

std::optional<Ints> fixed_sizes(const Sizes& sizes) {
  Ints numbers;
  for (const Size& size : sizes) {
    const std::optional<std::int64_t> number = size.fixed();
    if (!number) return std::nullopt;
    numbers.push_back(*number);
  }
  return numbers;
}

Size product(const Sizes& sizes) { return std::accumulate(sizes.begin(), sizes.end(), Size(1), std::multiplies()); }

}  // namespace tandem::symbolic
