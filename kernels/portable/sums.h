// The kernels of reductions and products: functors that combine many elements into each output. Reals add up in double,
// so long sums lose nothing.
#pragma once

#include "kernels/portable/arithmetic.h"
#include "kernels/portable/walk.h"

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
    inverse_rms,        // 1 / sqrt(the mean square + epsilon)
    inverse_deviation,  // The same about the mean, which it writes to `peaks`.
    log_sum_exp,
    log_sum_exp_below_peak,  // Writes the greatest term to `peaks`, and the rest of log_sum_exp to the output.
  };

  Walk kept;     // From an output to its first term.
  Walk reduced;  // From there to the others.
  Index terms = 0;
  Kind kind = Kind::sum;
  DType arithmetic = DType::float32;
  float epsilon = 0;

  // The threads that share one output's terms. All of them call `join`, and each gets the result.
  struct Alone {
    static constexpr int size = 1;
    TANDEM_PORTABLE int member() const { return 0; }

    template <class T, class Combine>
    TANDEM_PORTABLE T join(T part, const Combine& /*combine*/) const {
      return part;
    }
  };

  template <class T, class Team, class Map, class Combine>
  TANDEM_PORTABLE T fold(Index index, const Team& team, T part, const Map& map, const Combine& combine) const {
    const Index first = kept(index);
    TANDEM_ROLLED
    for (Index term = team.member(); term < terms; term += Team::size) {
      part = combine(part, map(load<T>(arrays[input], first + reduced(term))));
    }
    return team.join(part, combine);
  }

  TANDEM_PORTABLE bool finds_peak() const { return kind == Kind::max || kind >= Kind::log_sum_exp; }

  // One loop serves every kind, which keeps the GPU's code small.
  template <class T, class Team>
  TANDEM_PORTABLE T total(Index index, const Team& team) const {
    const DType dtype = arrays[input].dtype;
    const auto term = [&](T x) {
      if (kind == Kind::sum_square || kind == Kind::l2 || kind == Kind::inverse_rms) return multiply(x, x);
      return kind == Kind::l1 ? absolute(x) : x;
    };
    const auto combine = [&](T a, T b) {
      if (finds_peak()) return maximum(a, b);
      if (kind == Kind::min) return minimum(a, b);
      return kind == Kind::product ? multiply(a, b) : add(a, b);
    };
    const T neutral = finds_peak()        ? lowest<T>(dtype)
                      : kind == Kind::min ? highest<T>(dtype)
                                          : T(kind == Kind::product);
    return fold(index, team, neutral, term, combine);
  }

  TANDEM_PORTABLE double inverse_root(double squares) const { return 1 / std::sqrt(squares / terms + epsilon); }

  template <class Team>
  TANDEM_PORTABLE double finish_real(Index index, double total, const Team& team) const {
    const auto plus = [](double a, double b) { return a + b; };
    if (kind == Kind::inverse_rms) return inverse_root(total);
    if (kind == Kind::inverse_deviation) {
      const double mean = total / terms;
      if (team.member() == 0) store(arrays[peaks], index, mean);
      return inverse_root(fold(index, team, 0.0, [&](double x) { return (x - mean) * (x - mean); }, plus));
    }
    if (kind == Kind::l2) return std::sqrt(total);
    if (kind == Kind::log_sum) return std::log(total);
    if (kind == Kind::log_sum_exp && absolute(total) == INFINITY) return total;
    if (kind < Kind::log_sum_exp) return total;
    // Many GPUs are slow at double, and a softmax's terms need no more digits than its result has.
    const bool single = kind == Kind::log_sum_exp_below_peak && arrays[output].dtype == DType::float32;
    const auto share = [&](double x) { return single ? std::exp(static_cast<float>(x - total)) : std::exp(x - total); };
    const double rest = std::log(fold(index, team, 0.0, share, plus));
    if (kind == Kind::log_sum_exp) return total + rest;
    if (team.member() == 0) store(arrays[peaks], index, total);
    return rest;
  }

  template <class T, class Team = Alone>
  TANDEM_PORTABLE T finish(Index index, T total, const Team& team = {}) const {
    if (kind == Kind::mean) return divide(total, static_cast<T>(terms));
    if constexpr (std::is_floating_point_v<T>) total = finish_real(index, total, team);
    return total;
  }

  template <class Team = Alone>
  TANDEM_PORTABLE void operator()(Index index, const Team& team = {}) const {
    with_arithmetic<double>(arithmetic, [&](auto zero) {
      const auto result = finish(index, total<decltype(zero)>(index, team), team);
      if (team.member() == 0) store(arrays[output], index, result);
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
    TANDEM_ROLLED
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
