#include <cstdlib>

#include "kernels/cpu/portable_loops.h"

namespace tandem::portable {
namespace {

// Few enough to stay in the first-level cache from one tap to the next.
constexpr Index resampled_per_block = 1024;

// For outputs that lie side by side and have the same taps, as the channels of a pixel do when they come last.
void resample_across(const Resample& resample, Index index, Index end) {
  const auto* input = resample.arrays[Resample::input].as<float>();
  while (index < end) {
    const Index length =
        std::min({resampled_per_block, resample.lines.run(index), resample.rows.run(index), end - index});
    float* sums = resample.arrays[Resample::output].as<float>() + index;
    std::fill_n(sums, length, 0);
    resample.for_each_tap<float>(index, [&](float weight, Index place) {
#pragma omp simd
      for (Index i = 0; i < length; ++i) sums[i] += weight * input[place + i];
    });
    index += length;
  }
}

}  // namespace

void run_on_host(const Resample& resample, Index count, int threads) {
  const auto is_float = [&](int array) { return resample.arrays[array].dtype == DType::float32; };
  if (!is_float(Resample::input) || !is_float(Resample::output) || !is_float(Resample::weights) ||
      resample.lines.strides[0] != 1 || resample.rows.strides[0] != 0) {
    return run_each_index(resample, count, threads);
  }
  share_out(count, threads, [&](Index begin, Index end) { resample_across(resample, begin, end); });
}

// Goes along whichever of the lanes and the steps are closer in memory.
void run_on_host(const Scatter& scatter, Index count, int threads) {
  if (std::abs(scatter.step_updates.strides[0]) < std::abs(scatter.lane_updates.strides[0])) {
    return run_each_index(scatter, count, threads);
  }
  share_out(count, threads, [&](Index begin, Index end) {
    for (Index step = 0; step < scatter.steps; ++step) {
      for (Index lane = begin; lane < end; ++lane) scatter.update(lane, step);
    }
  });
}

}  // namespace tandem::portable
