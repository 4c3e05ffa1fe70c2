// The weighted sums of Resize, and the sums of a ConvTranspose's overlapping patches.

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

// The channels of an output pixel have the same taps.
template <class T>
void overlap_channels(const OverlapAdd& sum, Index index, Index end) {
  T buffer[resampled_per_block];
  T block[resampled_per_block];
  T* sums = block;
  for (Index length = 0; index < end; index += length) {
    length = std::min({resampled_per_block, end - index, sum.planes.run(index)});
    for (const OverlapAdd::Axis& axis : sum.axes) {
      if (!is_constant(axis.position)) length = std::min(length, axis.position.run(index));
    }
    std::fill_n(sums, length, 0);
    const auto add_terms = [=](const T* terms) { for_each_lane(length, [=](Index i) { sums[i] += terms[i]; }); };
    sum.for_each_term(index, [&](Index place) {
      add_terms(fetch_run(sum.arrays[OverlapAdd::patches], place, sum.planes.strides[0], length, buffer));
    });
    if (const Array& bias = sum.arrays[OverlapAdd::bias]) add_terms(fetch(bias, 0, sum.biases, index, length, buffer));
    put_run(sum.arrays[OverlapAdd::output], index, 1, length, sums);
  }
}

// The points or the taps of an axis. Element i lands `i * step` further along the output's row.
struct Progression {
  Index count;
  Divisor step;
  Index stride;  // In the patches.

  // How many elements land before a position.
  Index before(Index position) const { return position > 0 ? std::min(count, step.divide(position - 1) + 1) : 0; }
};

// Adds the patches to a part of an output's row at a time. The inner loop is over the points if they are
// contiguous, and otherwise takes the shorter steps.
template <class T>
void overlap_rows(const OverlapAdd& sum, Index index, Index end) {
  const OverlapAdd::Axis& axis = sum.axes[spatial_axes - 1];
  const Array& bias = sum.arrays[OverlapAdd::bias];
  Progression outer{axis.points, axis.stride, axis.point_stride};
  Progression inner{axis.kernel, Divisor(axis.dilation), axis.tap_stride};
  if (outer.stride == 1 || inner.step.value >= outer.step.value) std::swap(outer, inner);
  const Index step = inner.step.value;
  T buffer[resampled_per_block];
  T sums[resampled_per_block];
  for (Index length = 0; index < end; index += length) {
    length = std::min({resampled_per_block, end - index, axis.position.run(index)});
    const Index start = axis.position(index) + axis.pad_begin;
    std::fill_n(sums, length, bias ? load<T>(bias, sum.biases(index)) : 0);
    sum.for_each_row(index, [&](Index row) {
      for (Index i = outer.before(start - (inner.count - 1) * step), last = outer.before(start + length); i < last;
           ++i) {
        const Index offset = i * outer.step.value - start;
        const Index first = inner.before(-offset);
        const Index count = inner.before(length - offset) - first;
        if (count == 0) continue;
        const Index place = row + i * outer.stride + first * inner.stride;
        const T* terms = fetch_run(sum.arrays[OverlapAdd::patches], place, inner.stride, count, buffer);
        T* const to = sums + (offset + first * step);
        for (Index j = 0; j < count; ++j) to[j * step] += terms[j];
      }
    });
    put_run(sum.arrays[OverlapAdd::output], index, 1, length, sums);
  }
}

}  // namespace

void run_on_host(const OverlapAdd& sum, Index count, int threads) {
  const auto moves = [](const OverlapAdd::Axis& axis) { return axis.position.strides[0] != 0; };
  const bool by_rows = moves(sum.axes[spatial_axes - 1]);
  const bool by_channels = std::ranges::none_of(sum.axes, moves) && sum.planes.sizes[0].value >= least_run / 2;
  if (!by_rows && !by_channels) return run_each_index(sum, count, threads);
  const bool wide = sum.arrays[OverlapAdd::output].dtype == DType::float64;
  const auto loop = by_rows ? (wide ? overlap_rows<double> : overlap_rows<float>)
                            : (wide ? overlap_channels<double> : overlap_channels<float>);
  share_out(count, threads, [&](Index begin, Index end) { loop(sum, begin, end); });
}

void run_on_host(const Resample& resample, Index count, int threads) {
  const bool single = resample.arrays[Resample::weights].dtype == DType::float32;
  const auto loop = single ? resample_blocks<float> : resample_blocks<double>;
  share_out(count, threads, [&](Index begin, Index end) { loop(resample, begin, end); });
}

}  // namespace tandem::portable
