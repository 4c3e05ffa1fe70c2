// A pool goes through runs of outputs: either planes that share a window, or the windows of one row.

#include "kernels/cpu/loops/folds.h"

namespace tandem::portable {
namespace {

// The most inputs of one row that a run of windows may cover.
constexpr Index longest_pooled_span = 1024;

// The taps of a window that meet the input, along one axis.
struct Reach {
  Index start = 0;
  Index first = 0;
  Index end = 1;
};

Reach reach_at(const SlidingAxis& axis, Index start) {
  return {start, axis.taps_before(start, 0), axis.taps_before(start, axis.size)};
}

Index window_span(const SlidingAxis& axis) { return (axis.kernel - 1) * axis.dilation + 1; }

double divisor_of(const Pool& pool, const SlidingAxis& axis, const Reach& reach) {
  const bool padded = pool.kind == Pool::Kind::average_with_padding;
  return static_cast<double>(padded ? axis.taps_before(reach.start, axis.size + axis.pad_end)
                                    : reach.end - reach.first);
}

// The spatial axis along which consecutive outputs lie, or -1.
int moving_axis(const Pool& pool) {
  for (int i = 0; i < spatial_axes; ++i) {
    if (pool.axes[i].position.strides[0] != 0) return i;
  }
  return -1;
}

template <class Rule>
class PoolLoop {
 public:
  PoolLoop(const Pool& pool, int moving) : pool_(pool), moving_(moving) {}

  void run(Index index, Index end) {
    while (index < end) {
      Index length = std::min(end - index, pool_.planes.run(index));
      Reach reaches[spatial_axes];
      double divisor = 1;
      for (int i = 0; i < spatial_axes; ++i) {
        const SlidingAxis& axis = pool_.axes[i];
        if (!is_constant(axis.position)) length = std::min(length, axis.position.run(index));
        if (i == moving_) continue;
        reaches[i] = reach_at(axis, axis.start(index));
        divisor *= divisor_of(pool_, axis, reaches[i]);
      }
      length = moving_ < 0 ? pool_planes(index, length, reaches) : pool_row(index, length, reaches);
      if constexpr (averages) divide_totals(index, length, divisor);
      put_run(pool_.arrays[Pool::output], index, 1, length, totals_);
      index += length;
    }
  }

 private:
  using Lane = typename Rule::Lane;
  using Total = typename Rule::Total;
  static constexpr bool averages = std::is_same_v<Rule, Sum<Lane>>;

  // Folds the runs that start at each tap of a window.
  void fold_taps(Index origin, const Reach* reaches, Index stride, Index length, Total* totals) {
    std::fill_n(totals, length, Rule::start);
    const auto at = [&](int i, Index tap) {
      return (reaches[i].start + tap * pool_.axes[i].dilation) * pool_.input_strides.on[i];
    };
    for (Index z = reaches[0].first; z < reaches[0].end; ++z) {
      for (Index y = reaches[1].first; y < reaches[1].end; ++y) {
        for (Index x = reaches[2].first; x < reaches[2].end; ++x) {
          const Lane* terms =
              fetch_run(pool_.arrays[Pool::input], origin + at(0, z) + at(1, y) + at(2, x), stride, length, buffer_);
#pragma omp simd
          for (Index i = 0; i < length; ++i) totals[i] = Rule::combine(totals[i], terms[i]);
        }
      }
    }
  }

  // This and the next fill `totals_` for up to `most` outputs, and return for how many.
  Index pool_planes(Index index, Index most, const Reach* reaches) {
    const Index length = std::min(most, longest_pooled_span);
    fold_taps(pool_.planes(index), reaches, pool_.planes.strides[0], length, totals_);
    return length;
  }

  // Folds the other axes first, once for all the windows that share a column. Padding changes no total.
  Index pool_row(Index index, Index most, const Reach* reaches) {
    const SlidingAxis& axis = pool_.axes[moving_];
    const Index step = axis.stride;
    const Index window = window_span(axis);
    const Index length = std::min(most, (longest_pooled_span - window) / step + 1);
    const Index start = axis.start(index);
    const Index span = (length - 1) * step + window;
    const Index first = std::clamp<Index>(-start, 0, span);
    const Index end = std::clamp<Index>(axis.size - start, first, span);
    std::fill(columns_, columns_ + first, Rule::start);
    std::fill(columns_ + end, columns_ + span, Rule::start);
    const Index stride = pool_.input_strides.on[moving_];
    if (first < end) {
      fold_taps(pool_.planes(index) + (start + first) * stride, reaches, stride, end - first, columns_ + first);
    }

    std::fill_n(totals_, length, Rule::start);
    for (Index tap = 0; tap < window; tap += axis.dilation) {
      const auto fold_by = [&](auto apart) {
#pragma omp simd
        for (Index i = 0; i < length; ++i) totals_[i] = Rule::combine(totals_[i], columns_[tap + i * apart]);
      };
      with_small_constant(step, fold_by);
    }
    return length;
  }

  void divide_totals(Index index, Index length, double divisor) {
    // Only the windows at the ends of a row can lack taps.
    Index first = 0;
    Index end = length;
    if (moving_ >= 0) {
      const SlidingAxis& axis = pool_.axes[moving_];
      const Index start = axis.start(index);
      const auto finish_partial = [&](Index i) {
        const double own = divisor_of(pool_, axis, reach_at(axis, start + i * axis.stride));
        if (own == axis.kernel) return false;
        totals_[i] /= divisor * own;
        return true;
      };
      while (first < end && finish_partial(first)) ++first;
      while (first < end && finish_partial(end - 1)) --end;
      divisor *= axis.kernel;
    }
#pragma omp simd
    for (Index i = first; i < end; ++i) totals_[i] /= divisor;
  }

  const Pool& pool_;
  int moving_;
  Lane buffer_[longest_pooled_span];
  Total columns_[longest_pooled_span];
  Total totals_[longest_pooled_span];
};

template <class Rule>
void run_pool(const Pool& pool, Index begin, Index end) {
  vectorized([&] { PoolLoop<Rule>(pool, moving_axis(pool)).run(begin, end); });
}

// With the places of the maxima, for an input of the type T itself.
template <class T>
void find_maxima(const Pool& pool, Index begin, Index end) {
  const T* input = pool.arrays[Pool::input].as<T>();
  for (Index index = begin; index < end; ++index) {
    const T* plane = input + pool.planes(index);
    T best = Extreme<T, true>::start;
    Index where = -1;
    pool.for_each_tap(index, [&](const Point& /*tap*/, const Point& point) {
      const T value = plane[point.dot(pool.input_strides)];
      const Index better = -Index{(int{where < 0} | (int{!(value <= best)} & int{!is_nan(best)})) != 0};
      where += (point.dot(pool.index_strides) - where) & better;  // A branch here could not be predicted.
      best = maximum(best, value);
    });
    pool.arrays[Pool::output].as<T>()[index] = best;
    pool.arrays[Pool::indices].as<Index>()[index] = where < 0 ? where : pool.plane_indices(index) + where;
  }
}

using PoolRange = void (*)(const Pool&, Index, Index);

// Null if there is none.
PoolRange loop_for(const Pool& pool) {
  const DType dtype = pool.arrays[Pool::input].dtype;
  if (pool.arrays[Pool::indices]) return dtype == DType::float32 ? find_maxima<float> : nullptr;
  const int moving = moving_axis(pool);
  if (moving >= 0 && window_span(pool.axes[moving]) > longest_pooled_span) return nullptr;
  return with_lanes(dtype, [&]<class T>(T) -> PoolRange {
    if constexpr (std::is_floating_point_v<T>) {
      return pool.kind == Pool::Kind::max ? run_pool<Extreme<T, true>> : run_pool<Sum<T>>;
    } else if constexpr (sizeof(T) == 1) {
      return pool.kind == Pool::Kind::max ? run_pool<Extreme<T, true>> : nullptr;
    } else {
      return nullptr;  // ONNX has no such pools.
    }
  });
}

}  // namespace

void run_on_host(const Pool& pool, Index count, int threads) {
  const PoolRange loop = loop_for(pool);
  if (loop == nullptr) return run_each_index(pool, count, threads);
  share_out(count, threads, [&](Index begin, Index end) { loop(pool, begin, end); });
}

}  // namespace tandem::portable
