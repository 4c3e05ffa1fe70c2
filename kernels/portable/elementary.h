// The functions of one real that networks spend time in. They are the C library's, except for float on the host, where
// a call would keep a loop from vectorising: those have no branches, and a relative error below 1e-6.
#pragma once

#include "kernels/portable/array.h"

namespace tandem::portable {

template <class T>
TANDEM_PORTABLE T exponential(T a) {
  return std::exp(a);
}

// For a up to 0.
template <class T>
TANDEM_PORTABLE T exponential_minus_one(T a) {
  return std::expm1(a);
}

// For a from 0 to 1.
template <class T>
TANDEM_PORTABLE T log_of_one_plus(T a) {
  return std::log1p(a);
}

template <class T>
TANDEM_PORTABLE T hyperbolic_tangent(T a) {
  return std::tanh(a);
}

template <class T>
TANDEM_PORTABLE T error_function(T a) {
  return std::erf(a);
}

// The chance that a standard normal variable is below `a`. Far below 0, the rounding of `a` dominates its error.
template <class T>
TANDEM_PORTABLE T normal_share(T a) {
  return std::erfc(a * T(-0.70710678118654752)) / 2;
}

// Halves go to the even neighbour.
template <class T>
TANDEM_PORTABLE T nearest_integer(T a) {
  return std::rint(a);
}

#ifndef __CUDACC__

// With the constant term first.
template <class T, class... Higher>
inline T polynomial(T x, std::type_identity_t<T> first, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return first;
  } else {
    return first + x * polynomial(x, higher...);
  }
}

// Adding this to a number below 2^22 rounds it, and leaves the integer in the low bits.
inline constexpr float rounder = 0x1.8p23F;

// For an integer n from -126 to 127.
inline float two_to_the(float n) { return same_bits<float>((same_bits<std::uint32_t>(n + rounder) + 127) << 23); }

// e^a = 2^twos * (1 + excess)
struct SplitExponential {
  float twos;
  float excess;
};

inline SplitExponential split_exponential(float a) {
  const float twos = (a * 1.442695F + rounder) - rounder;
  const float r = (a - twos * 0x1.62ep-1F) - twos * 3.1946185e-5F;  // ln 2 in two parts. The first product is exact.
  return {twos, r + r * r * polynomial(r, 1 / 2.F, 1 / 6.F, 1 / 24.F, 1 / 120.F, 1 / 720.F, 1 / 5040.F)};
}

inline float exponential(float a) {
  const bool vanishes = a < -104;  // As masked scores do. An underflow would take many CPUs a hundred cycles.
  const auto [twos, excess] = split_exponential(vanishes ? 0 : a > 89 ? 89 : a);
  const float half = (twos * 0.5F + rounder) - rounder;
  return (vanishes ? 0 : 1 + excess) * two_to_the(half) * two_to_the(twos - half);
}

inline float exponential_minus_one(float a) {
  const auto [twos, excess] = split_exponential(a < -20 ? -20 : a);
  const float scale = two_to_the(twos);
  return scale * excess + (scale - 1);
}

// By the series of 2 atanh(s).
inline float log_of_one_plus(float a) {
  const float s = a / (2 + a);
  return s * polynomial(s * s, 2, 2 / 3.F, 2 / 5.F, 2 / 7.F, 2 / 9.F, 2 / 11.F, 2 / 13.F);
}

inline float hyperbolic_tangent(float a) {
  const float less = exponential_minus_one(-2 * std::fabs(a));
  return std::copysign(less / (less + 2), a);
}

// This and the next are minimax fits of the relative error.
inline float error_function(float a) {
  const float x = std::fabs(a);
  const float s = x * x;
  const float fit = x *
                    polynomial(s, 1.1283791F, 0.19354837F, 0.053102113F, 0.0038834685F, 2.8456567e-4F, 1.9867157e-6F) /
                    polynomial(s, 1, 0.50486034F, 0.115351304F, 0.0152075F, 0.0011855959F, 3.7419475e-5F);
  const float bounded = fit > 1 ? 1 : fit;
  return std::copysign(x > 3.92F ? 1 : bounded, a);
}

inline float normal_share(float a) {
  const float t = 4 / (4 + std::fabs(a));
  const float tail = exponential(-0.5F * a * a) * t *
                     polynomial(t, 0.09979286F, 0.0985928F, 0.1032212F, 0.03492864F, 0.19716498F, -0.19925857F,
                                0.29050943F, -0.1501304F, 0.025179027F);
  return a < 0 ? tail : 1 - tail;
}

inline float nearest_integer(float a) {
  const float x = std::fabs(a);
  return std::copysign(x < 0x1p23F ? (x + 0x1p23F) - 0x1p23F : x, a);
}

#endif

}  // namespace tandem::portable
