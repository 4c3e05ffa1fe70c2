// Float32 sums, means and spreads go along whichever of the outputs and the terms are consecutive in memory.

#include <functional>

#include "kernels/cpu/portable_loops.h"

namespace tandem::portable {
namespace {

constexpr Index sums_per_block = 256;

// For outputs whose terms lie side by side, as in a spatial mean with the channels last.
void sum_across(const Reduce& reduce, Index index, Index end) {
  while (index < end) {
    const Index length = std::min({sums_per_block, reduce.kept.run(index), end - index});
    const float* first = reduce.arrays[Reduce::input].as<float>() + reduce.kept(index);
    double sums[sums_per_block];
    std::fill_n(sums, length, 0);
    for (Index term = 0; term < reduce.terms; ++term) {
      const float* row = first + reduce.reduced(term);
      for (Index i = 0; i < length; ++i) sums[i] += row[i];
    }
    for (Index i = 0; i < length; ++i, ++index)
      store(reduce.arrays[Reduce::output], index, reduce.finish(index, sums[i]));
  }
}

template <class Map>
double sum_of_terms(const Reduce& reduce, Index index, const Map& map) {
  const Index length = reduce.reduced.sizes[0].value;
  const Index stride = reduce.reduced.strides[0];
  double sum = 0;
  for (Index term = 0; term < reduce.terms; term += length) {
    const float* row = reduce.arrays[Reduce::input].as<float>() + reduce.kept(index) + reduce.reduced(term);
    if (stride == 1) {
#pragma omp simd reduction(+ : sum)
      for (Index i = 0; i < length; ++i) sum += map(row[i]);
    } else {
      for (Index i = 0; i < length; ++i) sum += map(row[i * stride]);
    }
  }
  return sum;
}

void sum_along(const Reduce& reduce, Index index, Index end) {
  for (; index < end; ++index) {
    store(reduce.arrays[Reduce::output], index, reduce.finish(index, sum_of_terms(reduce, index, std::identity())));
  }
}

void spread_along(const Reduce& reduce, Index index, Index end) {
  for (; index < end; ++index) {
    double mean = 0;
    if (reduce.kind == Reduce::Kind::inverse_deviation) {
      mean = sum_of_terms(reduce, index, std::identity()) / reduce.terms;
      store(reduce.arrays[Reduce::peaks], index, mean);
    }
    const double squares = sum_of_terms(reduce, index, [mean](double x) { return (x - mean) * (x - mean); });
    store(reduce.arrays[Reduce::output], index, reduce.inverse_root(squares));
  }
}

using SumLoop = void (*)(const Reduce&, Index, Index);

// Null if there is none.
SumLoop loop_for(const Reduce& reduce) {
  using enum Reduce::Kind;
  if (reduce.arrays[Reduce::input].dtype != DType::float32 || reduce.terms == 0) return nullptr;
  if (reduce.kind == inverse_rms || reduce.kind == inverse_deviation) return spread_along;
  if (reduce.kind != sum && reduce.kind != mean) return nullptr;
  return reduce.reduced.strides[0] != 1 && reduce.kept.strides[0] == 1 ? sum_across : sum_along;
}

}  // namespace

void run_on_host(const Reduce& reduce, Index count, int threads) {
  const SumLoop loop = loop_for(reduce);
  if (loop == nullptr) return run_each_index(reduce, count, threads);
  share_out(count, threads, [&](Index begin, Index end) { loop(reduce, begin, end); });
}

}  // namespace tandem::portable
