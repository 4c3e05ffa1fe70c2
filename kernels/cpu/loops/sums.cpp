// A reduction goes along the terms of each output, or across many outputs, whichever lie closer in memory.

#include "kernels/cpu/loops/folds.h"

namespace tandem::portable {
namespace {

constexpr Index totals_per_block = block_length<double>;

template <class T>
struct SumOfMagnitudes : Sum<T> {
  static Wide<T> term(T x, Wide<T> /*centre*/) { return absolute<Wide<T>>(x); }
};

template <class T>
struct SumOfSquares : Sum<T> {
  static Wide<T> term(T x, Wide<T> centre) {
    const auto distance = subtract<Wide<T>>(x, centre);
    return multiply(distance, distance);
  }
};

template <class T, class Real>
struct SumOfPowers : Sum<T> {
  static double term(T x, double centre) { return exponential(static_cast<Real>(x) - static_cast<Real>(centre)); }
};

template <class T>
struct ProductOfTerms : Sum<T> {
  static constexpr Wide<T> start = 1;
  static Wide<T> combine(Wide<T> a, Wide<T> b) { return multiply(a, b); }
};

// Rows of consecutive elements.
struct Tile {
  const void* first;
  Index stride;
  Index rows;
  Index length;
};

// A rule's two loops, so that the code around them is compiled only once for each type of total.
template <class Total>
struct Fold {
  DType lanes;
  Total start;
  void (*along)(Tile, const Total* centres, Total* totals);   // With a total for each row,
  void (*across)(Tile, const Total* centres, Total* totals);  // and for each column.
};

template <class Rule, class Lane = typename Rule::Lane, class Total = typename Rule::Total>
constexpr Fold<Total> fold_of{dtype_of<Lane>(), Rule::start,
                              [](Tile tile, const Total* centres, Total* totals) {
                                vectorized([=] {
                                  for (Index row = 0; row < tile.rows; ++row) {
                                    const Lane* terms = static_cast<const Lane*>(tile.first) + row * tile.stride;
                                    totals[row] =
                                        Rule::combine(totals[row], fold_row<Rule>(terms, tile.length, centres[row]));
                                  }
                                });
                              },
                              [](Tile tile, const Total* centres, Total* totals) {
                                vectorized([=] {
                                  for (Index row = 0; row < tile.rows; ++row) {
                                    const Lane* terms = static_cast<const Lane*>(tile.first) + row * tile.stride;
#pragma omp simd
                                    for (Index i = 0; i < tile.length; ++i)
                                      totals[i] = Rule::combine(totals[i], Rule::term(terms[i], centres[i]));
                                  }
                                });
                              }};

// Some consecutive indices of a walk.
struct Stretch {
  const Walk& walk;
  Index begin;
  Index count;
};

// Covers a matrix with calls of visit(tile, its first row, its first column).
template <class Visit>
void for_each_tile(const Array& array, DType lanes, const Stretch& rows, const Stretch& columns, const Visit& visit) {
  const Walk& along = columns.walk;
  const bool in_place =
      array.dtype == lanes && along.strides[0] == 1 && (along.rank == 1 || along.sizes[0].value >= least_run);
  alignas(64) std::byte buffer[block_bytes];
  for (Index row = 0; row < rows.count;) {
    const Index origin = rows.walk(rows.begin + row);
    const Index height = in_place ? std::min(rows.walk.run(rows.begin + row), rows.count - row) : 1;
    for (Index column = 0; column < columns.count;) {
      const Index index = columns.begin + column;
      const Index length = std::min(in_place ? along.run(index) : totals_per_block, columns.count - column);
      visit(Tile{fetch(array, origin, along, index, length, lanes, buffer), rows.walk.strides[0], height, length}, row,
            column);
      column += length;
    }
    row += height;
  }
}

// The outputs that are computed together.
struct Batch {
  const Reduce& reduce;
  Index first;
  Index length;

  bool goes_across() const {
    const Walk& terms = reduce.reduced;
    if (terms.sizes[0].value < least_run) return length > terms.sizes[0].value;
    return terms.strides[0] != 1 && reduce.kept.strides[0] == 1 && length >= least_run / 2;
  }

  template <class Total>
  void fold(const Fold<Total>& rule, Total* totals, const Total* centres = nullptr) const {
    static constexpr Total zeros[totals_per_block] = {};
    if (centres == nullptr) centres = zeros;
    std::fill_n(totals, length, rule.start);
    const Stretch outputs{reduce.kept, first, length};
    const Stretch terms{reduce.reduced, 0, reduce.terms};
    const bool across = goes_across();
    Array input = reduce.arrays[Reduce::input];
    if (rule.lanes == DType::uint8) input.dtype = DType::uint8;  // The extreme of bools is that of their bytes.
    for_each_tile(input, rule.lanes, across ? terms : outputs, across ? outputs : terms,
                  [&](const Tile& tile, Index row, Index column) {
                    const Index output = across ? column : row;
                    (across ? rule.across : rule.along)(tile, centres + output, totals + output);
                  });
  }

  template <class T>
  void put(int array, const T* block) const {
    put_run(reduce.arrays[array], first, 1, length, block);
  }
};

template <class T>
void find_extremes(const Batch& batch) {
  T extremes[totals_per_block];
  batch.fold(batch.reduce.kind == Reduce::Kind::max ? fold_of<Extreme<T, true>> : fold_of<Extreme<T, false>>, extremes);
  batch.put(Reduce::output, extremes);
}

template <class T>
void find_log_sums_of_powers(const Batch& batch) {
  T narrow_peaks[totals_per_block];
  double peaks[totals_per_block];
  double rests[totals_per_block];
  batch.fold(fold_of<Extreme<T, true>>, narrow_peaks);
  std::copy_n(narrow_peaks, batch.length, peaks);
  const bool whole = batch.reduce.kind == Reduce::Kind::log_sum_exp;
  batch.fold(whole ? fold_of<SumOfPowers<T, double>> : fold_of<SumOfPowers<T, T>>, rests, peaks);
  for (Index i = 0; i < batch.length; ++i) {
    rests[i] = std::log(rests[i]);
    if (whole) rests[i] = std::isinf(peaks[i]) ? peaks[i] : peaks[i] + rests[i];
  }
  if (!whole) batch.put(Reduce::peaks, peaks);
  batch.put(Reduce::output, rests);
}

template <class T>
const Fold<Wide<T>>& first_fold(Reduce::Kind kind) {
  using enum Reduce::Kind;
  if (kind == sum_square || kind == l2 || kind == inverse_rms) return fold_of<SumOfSquares<T>>;
  if (kind == l1) return fold_of<SumOfMagnitudes<T>>;
  return kind == product ? fold_of<ProductOfTerms<T>> : fold_of<Sum<T>>;
}

template <class T>
void find_totals(const Batch& batch) {
  using enum Reduce::Kind;
  using Total = Wide<T>;
  const Reduce::Kind kind = batch.reduce.kind;
  Total block[totals_per_block];
  Total* totals = block;
  const auto terms = static_cast<Total>(batch.reduce.terms);
  batch.fold(first_fold<T>(kind), totals);
  if (kind == mean || kind == inverse_deviation) {
    for_each_lane(batch.length, [=](Index i) { totals[i] = divide(totals[i], terms); });
  }
  if constexpr (std::is_floating_point_v<T>) {
    if (kind == inverse_deviation) {
      double means[totals_per_block];
      std::copy_n(totals, batch.length, means);
      batch.put(Reduce::peaks, means);
      batch.fold(fold_of<SumOfSquares<T>>, totals, means);
    }
    if (kind == l2) for_each_lane(batch.length, [=](Index i) { totals[i] = std::sqrt(totals[i]); });
    if (kind == log_sum) std::transform(totals, totals + batch.length, totals, [](double x) { return std::log(x); });
    if (kind == inverse_rms || kind == inverse_deviation) {
      for (Index i = 0; i < batch.length; ++i) totals[i] = batch.reduce.inverse_root(totals[i]);
    }
  }
  batch.put(Reduce::output, totals);
}

using BatchLoop = void (*)(const Batch&);

BatchLoop loop_for(const Reduce& reduce) {
  using enum Reduce::Kind;
  const DType input = reduce.arrays[Reduce::input].dtype;
  return with_lanes(is_floating(input) ? input : reduce.arithmetic, [&]<class T>(T) -> BatchLoop {
    if (reduce.kind == max || reduce.kind == min) return find_extremes<T>;
    if constexpr (std::is_floating_point_v<T>) {
      if (reduce.kind >= log_sum_exp) return find_log_sums_of_powers<T>;
    }
    return find_totals<std::conditional_t<sizeof(T) == 1, std::int32_t, T>>;
  });
}

}  // namespace

void run_on_host(const Reduce& reduce, Index count, int threads) {
  if (reduce.terms == 0) return run_each_index(reduce, count, threads);
  const BatchLoop loop = loop_for(reduce);
  share_out(count, threads, [&](Index begin, Index end) {
    for (; begin < end; begin += totals_per_block) loop({reduce, begin, std::min(totals_per_block, end - begin)});
  });
}

}  // namespace tandem::portable
