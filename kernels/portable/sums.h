#pragma once

#include "kernels/portable/arithmetic.h"
#include "kernels/portable/walk.h"

// Functors that combine many elements into each output. Reals add up in double, so long sums lose nothing.
namespace tandem::portable {

struct Reduce : Arrays {
  enum { output, input, peaks };
  enum class Kind {
    sum,
    mean,
    product,
    max,
    min,
    l1,
    sum_square,
    // These need real arithmetic.
    l2,
    log_sum,
    log_sum_exp,
    log_sum_exp_below_peak,  // Writes the greatest term to `peaks`, and the rest of log_sum_exp to the output.
  };

  Walk kept;     // From an output to its first term.
  Walk reduced;  // From there to the others.
  Index terms = 0;
  Kind kind = Kind::sum;
  DType arithmetic = DType::float32;

  template <class T, class Combine>
  TANDEM_PORTABLE T fold(Index first, T total, const Combine& combine) const {
    for (Index term = 0; term < terms; ++term) total = combine(total, load<T>(arrays[input], first + reduced(term)));
    return total;
  }

  template <class T>
  TANDEM_PORTABLE T total(Index first) const {
    const DType dtype = arrays[input].dtype;
    switch (kind) {
      case Kind::sum:
      case Kind::mean:
      case Kind::log_sum:
        return fold(first, T{0}, [](T sum, T x) { return add(sum, x); });
      case Kind::l1:
        return fold(first, T{0}, [](T sum, T x) { return add(sum, absolute(x)); });
      case Kind::sum_square:
      case Kind::l2:
        return fold(first, T{0}, [](T sum, T x) { return add(sum, multiply(x, x)); });
      case Kind::product:
        return fold(first, T{1}, [](T product, T x) { return multiply(product, x); });
      case Kind::min:
        return fold(first, highest<T>(dtype), [](T least, T x) { return minimum(least, x); });
      default:
        return fold(first, lowest<T>(dtype), [](T most, T x) { return maximum(most, x); });
    }
  }

  TANDEM_PORTABLE double finish_real(Index index, double total) const {
    if (kind == Kind::l2) return std::sqrt(total);
    if (kind == Kind::log_sum) return std::log(total);
    if (kind == Kind::log_sum_exp && absolute(total) == INFINITY) return total;
    if (kind != Kind::log_sum_exp && kind != Kind::log_sum_exp_below_peak) return total;
    const double rest =
        std::log(fold(kept(index), 0.0, [&](double sum, double x) { return sum + std::exp(x - total); }));
    if (kind == Kind::log_sum_exp) return total + rest;
    store(arrays[peaks], index, total);
    return rest;
  }

  template <class T>
  TANDEM_PORTABLE T finish(Index index, T total) const {
    if (kind == Kind::mean) return divide(total, static_cast<T>(terms));
    if constexpr (std::is_floating_point_v<T>) total = finish_real(index, total);
    return total;
  }

  TANDEM_PORTABLE void operator()(Index index) const {
    with_arithmetic<double>(arithmetic, [&](auto zero) {
      store(arrays[output], index, finish(index, total<decltype(zero)>(kept(index))));
    });
  }
};

// alpha * (a times b) + beta * addend
struct MatrixProduct : Arrays {
  enum { output, a, b, addend };
  Walk rows;     // From an output to the start of its row of a,
  Walk columns;  // and of its column of b.
  Walk addends;
  Index depth = 0;
  Index row_step = 0;
  Index column_step = 0;
  float alpha = 1;
  float beta = 1;

  template <class T>
  TANDEM_PORTABLE T dot(Index index) const {
    const Index row = rows(index);
    const Index column = columns(index);
    T sum = 0;
    for (Index k = 0; k < depth; ++k) {
      sum = add(sum, multiply(load<T>(arrays[a], row + k * row_step), load<T>(arrays[b], column + k * column_step)));
    }
    return sum;
  }

  TANDEM_PORTABLE void operator()(Index index) const {
    with_arithmetic<double>(arrays[output].dtype, [&](auto zero) {
      using T = decltype(zero);
      const T product = dot<T>(index);
      const T extra = arrays[addend] ? load<T>(arrays[addend], addends(index)) : zero;
      const bool unscaled = alpha == 1 && beta == 1;  // Then integers stay exact.
      store(arrays[output], index,
            unscaled ? add(product, extra)
                     : convert<T>(alpha * convert<double>(product) + beta * convert<double>(extra)));
    });
  }
};

}  // namespace tandem::portable
