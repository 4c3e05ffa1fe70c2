// Range. Its inputs decide its size, so it becomes a constant, or a running sum where sizes are free.

#include <algorithm>
#include <cmath>

#include "graph/ops/composer.h"

namespace tandem::ops {
namespace {

// Unsigned, because the distance between two int64 need not fit in one.
double steps_between(std::int64_t start, std::int64_t limit, std::int64_t delta) {
  if (delta > 0 ? limit <= start : limit >= start) return 0;
  const auto distance = [](std::int64_t a, std::int64_t b) {
    return static_cast<std::uint64_t>(std::max(a, b)) - static_cast<std::uint64_t>(std::min(a, b));
  };
  const std::uint64_t steps = (distance(start, limit) - 1) / distance(delta, 0) + 1;
  return static_cast<double>(steps);
}

double steps_between(double start, double limit, double delta) {
  return std::max(std::ceil((limit - start) / delta), 0.0);
}

// T is int64 or double.
template <class T>
Operand progression(const Call& call, const Composer& make) {
  const auto input = [&](std::size_t index) {
    const Tensor wide = make.cast(call.inputs[index], dtype_of<T>()).constant;
    return wide.values<T>()[0];
  };
  const T start = input(0);
  const T limit = input(1);
  const T delta = input(2);
  const double count = delta != 0 ? steps_between(start, limit, delta) : INFINITY;
  if (!(count <= largest_size)) {
    throw Error({.cause = concat("steps of ", delta, " from ", start, " take too long to reach ", limit),
                 .mend = "give finite bounds, and a step that is not 0 or tiny"});
  }
  // With integers, the sum wraps to the right value even where the product does not fit.
  if (const Operand one = make.at_run_time(make.scalar(1, dtype_of<T>())); !one.constant) {
    const auto number = [&](T value) { return make.constant(Tensor::of<T>({}, {value})); };
    const Operand ones = make("Expand", {one, make.list({static_cast<std::int64_t>(count)})});
    Operand values = make("CumSum", {ones, make.scalar(0, DType::int64)}, {{"exclusive", 1}});
    if (delta != 1) values = make("Mul", {values, number(delta)});
    return start != 0 ? make("Add", {values, number(start)}) : values;
  }
  Operand result = make.blank({dtype_of<T>(), {static_cast<std::int64_t>(count)}});
  const std::span<T> values = result.constant.values<T>();
  for (std::size_t i = 0; i < values.size(); ++i) {
    if constexpr (std::is_integral_v<T>) {
      values[i] = i == 0 ? start : values[i - 1] + delta;  // The product could overflow.
    } else {
      values[i] = start + static_cast<double>(i) * delta;  // The sum would drift.
    }
  }
  return result;
}

Replacement expand_range(const Call& call, Expansion& expansion) {
  require_one_type(call, TypeConstraint::signed_number);
  for (std::size_t input = 0; input < call.inputs.size(); ++input) require_one_element(call, input);
  const Composer make(expansion);
  const DType dtype = call.inputs[0].dtype();
  const Operand wide = is_floating(dtype) ? progression<double>(call, make) : progression<std::int64_t>(call, make);
  return Operands{make.cast(wide, dtype)};
}

}  // namespace

std::vector<Operator> range_operators() {
  return {{.name = "Range",
           .inputs = {3, 3},
           .attributes = {integer("stash_type", 1)},  // Reals are always computed in double.
           .shape_inputs = {0, 1, 2},
           .expand = expand_range}};
}

}  // namespace tandem::ops
