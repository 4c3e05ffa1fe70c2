// The rules and the inner loop that reductions and pools share.
// A fold combines terms, made from elements of the type Lane and perhaps a centre, into a Total.
#pragma once

#include <limits>

#include "kernels/cpu/loops/blocks.h"

namespace tandem::portable {

template <class T>
using Wide = std::conditional_t<std::is_floating_point_v<T>, double,
                                std::conditional_t<std::is_same_v<T, std::uint64_t>, T, std::int64_t>>;

template <class T, bool Greatest>
struct Extreme {
  using Lane = T;
  using Total = T;
  using Limits = std::numeric_limits<T>;
  static constexpr T most = Limits::has_infinity ? Limits::infinity() : Limits::max();
  static constexpr T least = Limits::has_infinity ? -Limits::infinity() : Limits::min();
  static constexpr T start = Greatest ? least : most;
  static T term(T x, T /*centre*/) { return x; }
  static T combine(T a, T b) { return Greatest ? maximum(a, b) : minimum(a, b); }
};

template <class T>
struct Sum {
  using Lane = T;
  using Total = Wide<T>;
  static constexpr Total start = 0;
  static Total term(T x, Total /*centre*/) { return x; }
  static Total combine(Total a, Total b) { return add(a, b); }
};

// Keeps several totals apart, so that they fill vectors and none waits for the one before. For use in `vectorized`.
template <class Rule, class Total = typename Rule::Total>
Total fold_row(const typename Rule::Lane* row, Index length, Total centre = 0) {
  constexpr Index width = sizeof(Total) == 1 ? 32 : 16;
  Total total = Rule::start;
  Index done = 0;
  if (length >= width) {
    Total parts[width];
    std::fill_n(parts, width, Rule::start);
    for (; done + width <= length; done += width) {
#pragma omp simd
      for (Index i = 0; i < width; ++i) parts[i] = Rule::combine(parts[i], Rule::term(row[done + i], centre));
    }
#pragma omp simd
    for (Index i = 0; i < width / 2; ++i) parts[i] = Rule::combine(parts[i], parts[i + width / 2]);
#pragma omp simd
    for (Index i = 0; i < width / 4; ++i) parts[i] = Rule::combine(parts[i], parts[i + width / 4]);
    for (Index i = 0; i < width / 4; ++i) total = Rule::combine(total, parts[i]);
  }
  for (; done < length; ++done) total = Rule::combine(total, Rule::term(row[done], centre));
  return total;
}

}  // namespace tandem::portable
