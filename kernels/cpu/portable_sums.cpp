// Float32 sums and means go along whichever of the outputs and the terms are consecutive in memory.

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

void sum_along(const Reduce& reduce, Index index, Index end) {
  const Index length = reduce.reduced.sizes[0].value;
  for (; index < end; ++index) {
    double sum = 0;
    for (Index term = 0; term < reduce.terms; term += length) {
      const float* row = reduce.arrays[Reduce::input].as<float>() + reduce.kept(index) + reduce.reduced(term);
#pragma omp simd reduction(+ : sum)
      for (Index i = 0; i < length; ++i) sum += row[i];
    }
    store(reduce.arrays[Reduce::output], index, reduce.finish(index, sum));
  }
}

}  // namespace

void run_on_host(const Reduce& reduce, Index count, int threads) {
  const bool sums = reduce.kind == Reduce::Kind::sum || reduce.kind == Reduce::Kind::mean;
  const bool along = reduce.reduced.strides[0] == 1;
  const bool across = reduce.kept.strides[0] == 1;
  if (!sums || reduce.arrays[Reduce::input].dtype != DType::float32 || reduce.terms == 0 || !(along || across)) {
    return run_each_index(reduce, count, threads);
  }
  share_out(count, threads, [&](Index begin, Index end) { (along ? sum_along : sum_across)(reduce, begin, end); });
}

}  // namespace tandem::portable
