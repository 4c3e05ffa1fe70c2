// Arithmetic on one element. T is float, double or an integer type. Integers wrap, and nothing is undefined.
#pragma once

#include "kernels/portable/elementary.h"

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
  if (std::is_integral_v<T> && std::is_signed_v<T> && b == static_cast<T>(-1)) return negate(a);
  return a / b;
}

template <class T>
TANDEM_PORTABLE bool is_negative(T a) {
  if constexpr (std::is_signed_v<T>) {
    return a < 0;
  } else {
    return false;
  }
}

// What `divide` leaves, with the sign of a. An integer leaves 0 when divided by zero.
template <class T>
TANDEM_PORTABLE T truncated_remainder(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::fmod(a, b);
  } else {
    return b == 0 ? 0 : subtract(a, multiply(divide(a, b), b));
  }
}

// The same with the sign of b, for integers.
template <class T>
TANDEM_PORTABLE T floored_remainder(T a, T b) {
  const T rest = truncated_remainder(a, b);
  return rest != 0 && is_negative(rest) != is_negative(b) ? add(rest, b) : rest;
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
    auto bits = static_cast<std::uint64_t>(+exponent);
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
  const T small = exponential(-std::fabs(a));
  return (a < 0 ? small : 1) / (1 + small);
}

template <class T>
TANDEM_PORTABLE T softplus(T a) {
  return maximum(a, T{0}) + log_of_one_plus(exponential(-std::fabs(a)));
}

// a * tanh(softplus(a)), with one exponential. From 20 on, the factor is 1 even in double.
template <class T>
TANDEM_PORTABLE T mish(T a) {
  const T e = exponential(a < 20 ? a : 20);
  return a * (e * (e + 2) / (e * (e + 2) + 2));
}

// (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel below 0.
template <class T>
TANDEM_PORTABLE T gelu_by_tanh(T a) {
  return a * sigmoid(T(1.5957691216057308) * a * (1 + T(0.044715) * a * a));
}

template <class T>
TANDEM_PORTABLE T round_down(T a) {
  const T nearest = nearest_integer(a);
  return nearest - (nearest > a ? T{1} : T{0});
}

}  // namespace tandem::portable
