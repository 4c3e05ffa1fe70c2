// The weighted sums of Resize.

#include "kernels/cpu/loops/blocks.h"

namespace tandem::portable {
namespace {

constexpr Index resampled_per_block = block_length<Index>;

// For outputs that have the same taps, as those of a row do when the columns are resized.
template <class T>
void resample_across(const Resample& resample, Index index, Index length, T* sums) {
  T buffer[resampled_per_block];
  std::fill_n(sums, length, 0);
  resample.for_each_tap<T>(index, [&](T weight, Index place) {
    const T* terms = fetch_run(resample.arrays[Resample::input], place, resample.lines.strides[0], length, buffer);
    for_each_lane(length, [=](Index i) { sums[i] += weight * terms[i]; });
  });
}

template <class T>
void resample_each(const Resample& resample, Index index, Index length, T* sums) {
  Index lines[resampled_per_block];
  Index rows[resampled_per_block];
  list_places(resample.lines, index, length, lines);
  list_places(resample.rows, index, length, rows);
  const T* weights = resample.arrays[Resample::weights].as<T>();
  const Index* positions = resample.arrays[Resample::positions].as<Index>();
  const auto sum_by = [&, stride = resample.axis_stride](const auto& element) {
    with_small_constant(resample.taps, [&](auto taps) {
      for (Index i = 0; i < length; ++i) {
        T sum = 0;
        for (Index tap = 0; tap < taps; ++tap) {
          const T weight = weights[rows[i] + tap];
          if (weight != 0) sum += weight * element(lines[i] + positions[rows[i] + tap] * stride);
        }
        sums[i] = sum;
      }
    });
  };
  const Array input = resample.arrays[Resample::input];
  if (input.dtype == dtype_of<T>()) return sum_by([&](Index place) { return input.as<T>()[place]; });
  sum_by([&](Index place) { return load<T>(input, place); });
}

template <class T>
void resample_blocks(const Resample& resample, Index index, Index end) {
  const Array& output = resample.arrays[Resample::output];
  const bool across = resample.rows.strides[0] == 0 &&
                      std::min(resample.rows.sizes[0].value, resample.lines.sizes[0].value) >= least_run;
  const auto least = static_cast<T>(lowest<Index>(output.dtype));
  const auto most = static_cast<T>(highest<std::uint64_t>(output.dtype));
  T buffer[resampled_per_block];
  while (index < end) {
    Index length = std::min(resampled_per_block, end - index);
    if (across) length = std::min({length, resample.lines.run(index), resample.rows.run(index)});
    T* sums = output.dtype == dtype_of<T>() ? output.as<T>() + index : buffer;
    (across ? resample_across<T> : resample_each<T>)(resample, index, length, sums);
    if (!is_floating(output.dtype)) {
      for_each_lane(length, [=](Index i) { sums[i] = minimum(maximum(nearest_integer(sums[i]), least), most); });
    }
    if (sums == buffer) put_run(output, index, 1, length, sums);
    index += length;
  }
}

}  // namespace

void run_on_host(const Resample& resample, Index count, int threads) {
  const bool single = resample.arrays[Resample::weights].dtype == DType::float32;
  const auto loop = single ? resample_blocks<float> : resample_blocks<double>;
  share_out(count, threads, [&](Index begin, Index end) { loop(resample, begin, end); });
}

}  // namespace tandem::portable
