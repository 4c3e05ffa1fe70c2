#pragma once

#include "kernels/portable/array.h"

// Arithmetic on one element. T is float, double, int64 or uint64. Integers wrap, and nothing is undefined.
namespace tandem::portable {

template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;

template <class T>
TANDEM_PORTABLE T add(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}

template <class T>
TANDEM_PORTABLE T subtract(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}

template <class T>
TANDEM_PORTABLE T multiply(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}

template <class T>
TANDEM_PORTABLE T negate(T a) {
  if constexpr (std::is_integral_v<T>) {
    return subtract(T{0}, a);
  } else {
    return -a;
  }
}

// Integers round towards zero, and dividing one by zero gives zero.
template <class T>
TANDEM_PORTABLE T divide(T a, T b) {
  if (std::is_integral_v<T> && b == 0) return 0;
  if (std::is_same_v<T, std::int64_t> && b == static_cast<T>(-1)) return negate(a);
  return a / b;
}

template <class T>
TANDEM_PORTABLE bool is_nan(T a) {
  return a != a;  // NOLINT(misc-redundant-expression)
}

// These two give NaN if either side is NaN.
template <class T>
TANDEM_PORTABLE T maximum(T a, T b) {
  const T greater = a > b ? a : b;
  return is_nan(a) ? a : greater;
}

template <class T>
TANDEM_PORTABLE T minimum(T a, T b) {
  const T lesser = a < b ? a : b;
  return is_nan(a) ? a : lesser;
}

template <class T>
TANDEM_PORTABLE T absolute(T a) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::fabs(a);
  } else {
    return a > 0 ? a : std::is_signed_v<T> ? negate(a) : a;
  }
}

template <class T>
TANDEM_PORTABLE T power(T base, T exponent) {
  if constexpr (std::is_floating_point_v<T>) {
    return exponent == 2 ? base * base : std::pow(base, exponent);
  } else {
    auto bits = static_cast<std::uint64_t>(exponent);
    if (std::is_signed_v<T> && bits > INT64_MAX && absolute(base) != 1) return 0;  // A fraction.
    T result = 1;
    for (; bits != 0; bits >>= 1, base = multiply(base, base)) {
      if ((bits & 1) != 0) result = multiply(result, base);
    }
    return result;
  }
}

template <class T>
TANDEM_PORTABLE T clamp_to_unit(T a) {
  return minimum(maximum(a, T{0}), T{1});
}

// Never raises e to a large power, which would overflow.
template <class T>
TANDEM_PORTABLE T sigmoid(T a) {
  const T small = std::exp(-std::fabs(a));
  return (a < 0 ? small : 1) / (1 + small);
}

enum class Opcode : std::uint8_t {
  // For every type.
  copy,
  add,
  subtract,
  multiply,
  divide,
  power,
  negate,
  absolute,
  maximum,
  minimum,
  clip,
  relu,
  // For reals.
  affine,
  leaky_relu,
  hard_sigmoid,
  hard_swish,
  sigmoid,
  reciprocal,
  sqrt,
  exp,
  log,
  log2,
  log10,
  sin,
  cos,
  tan,
  tanh,
  erf,
  count,
};

template <class T>
[[gnu::always_inline]] TANDEM_PORTABLE inline T apply_to_real(Opcode opcode, T a, T alpha, T beta) {
  switch (opcode) {
    case Opcode::affine:
      return alpha * a + beta;
    case Opcode::leaky_relu:
      return a * (a < 0 ? alpha : 1);
    case Opcode::hard_sigmoid:
      return clamp_to_unit(alpha * a + beta);
    case Opcode::hard_swish:
      return a * clamp_to_unit(a * (T{1} / 6) + T{0.5});
    case Opcode::sigmoid:
      return sigmoid(a);
    case Opcode::reciprocal:
      return 1 / a;
    case Opcode::sqrt:
      return std::sqrt(a);
    case Opcode::exp:
      return std::exp(a);
    case Opcode::log:
      return std::log(a);
    case Opcode::log2:
      return std::log2(a);
    case Opcode::log10:
      return std::log10(a);
    case Opcode::sin:
      return std::sin(a);
    case Opcode::cos:
      return std::cos(a);
    case Opcode::tan:
      return std::tan(a);
    case Opcode::tanh:
      return std::tanh(a);
    case Opcode::erf:
      return std::erf(a);
    default:
      return a;
  }
}

// Inlined so that a loop with a fixed opcode holds only that case, and vectorises.
template <class T>
[[gnu::always_inline]] TANDEM_PORTABLE inline T apply(Opcode opcode, T a, T b, T c, float alpha, float beta) {
  switch (opcode) {
    case Opcode::add:
      return add(a, b);
    case Opcode::subtract:
      return subtract(a, b);
    case Opcode::multiply:
      return multiply(a, b);
    case Opcode::divide:
      return divide(a, b);
    case Opcode::power:
      return power(a, b);
    case Opcode::negate:
      return negate(a);
    case Opcode::absolute:
      return absolute(a);
    case Opcode::maximum:
      return maximum(a, b);
    case Opcode::minimum:
      return minimum(a, b);
    case Opcode::clip:
      return minimum(maximum(a, b), c);
    case Opcode::relu:
      return maximum(a, T{0});
    default:
      if constexpr (std::is_floating_point_v<T>) a = apply_to_real<T>(opcode, a, alpha, beta);
      return a;
  }
}

}  // namespace tandem::portable
