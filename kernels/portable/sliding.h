// The kernels of Conv and the pools: functors that slide a window over an input. With fewer than three spatial axes,
// the first ones have size 1.
#pragma once

#include "kernels/portable/arithmetic.h"
#include "kernels/portable/walk.h"

namespace tandem::portable {

inline constexpr int spatial_axes = 3;

struct SlidingAxis {
  Walk position;  // From an output to its coordinate on this axis.
  Index size = 1;
  Index kernel = 1;
  Index stride = 1;
  Index dilation = 1;
  Index pad_begin = 0;
  Index pad_end = 0;

  TANDEM_PORTABLE Index start(Index index) const { return position(index) * stride - pad_begin; }

  // How many taps of the window at `start` lie before `limit`.
  TANDEM_PORTABLE Index taps_before(Index start, Index limit) const {
    const Index room = maximum<Index>(limit - start, 0);
    return minimum(kernel, dilation == 1 ? room : (room + dilation - 1) / dilation);
  }
};

// One value for each spatial axis.
struct Point {
  Index on[spatial_axes] = {};

  TANDEM_PORTABLE Index dot(const Point& other) const {
    return on[0] * other.on[0] + on[1] * other.on[1] + on[2] * other.on[2];
  }
};

struct Sliding : Arrays {
  enum { output, input };
  SlidingAxis axes[spatial_axes];
  Point input_strides;

  // Calls visit(tap, point) for each tap of an output's window that meets the input, at that point of it.
  template <class Visit>
  TANDEM_PORTABLE void for_each_tap(Index index, const Visit& visit) const {
    Point start;
    Point first;
    Point last;
    for (int i = 0; i < spatial_axes; ++i) {
      start.on[i] = axes[i].start(index);
      first.on[i] = axes[i].taps_before(start.on[i], 0);
      last.on[i] = axes[i].taps_before(start.on[i], axes[i].size);
    }
    const auto at = [&](int i, Index tap) { return start.on[i] + tap * axes[i].dilation; };
    for (Index z = first.on[0]; z < last.on[0]; ++z) {
      for (Index y = first.on[1]; y < last.on[1]; ++y) {
        TANDEM_ROLLED
        for (Index x = first.on[2]; x < last.on[2]; ++x) visit(Point{{z, y, x}}, Point{{at(0, z), at(1, y), at(2, x)}});
      }
    }
  }
};

struct Convolution : Sliding {
  enum { weights = input + 1, bias };
  Walk images;   // From an output to the start of its image in the input,
  Walk filters;  // and to the number of its filter.
  Divisor group_filters;
  Index group_channels = 0;
  Index channel_stride = 0;
  Index filter_stride = 0;
  Index weight_channel_stride = 0;
  Point weight_strides;
  Index bias_stride = 0;

  TANDEM_PORTABLE void operator()(Index index) const {
    const Index filter = filters(index);
    const Index group_start = images(index) + group_filters.divide(filter) * group_channels * channel_stride;
    double sum = arrays[bias] ? load<double>(arrays[bias], filter * bias_stride) : 0;
    for_each_tap(index, [&](const Point& tap, const Point& point) {
      const Index x = group_start + point.dot(input_strides);
      const Index w = filter * filter_stride + tap.dot(weight_strides);
      TANDEM_ROLLED
      for (Index c = 0; c < group_channels; ++c) {
        sum += load<double>(arrays[input], x + c * channel_stride) *
               load<double>(arrays[weights], w + c * weight_channel_stride);
      }
    });
    store(arrays[output], index, sum);
  }
};

// Each output adds up the elements of the patches that cover it.
struct OverlapAdd : Arrays {
  enum { output, patches, bias };

  struct Axis {
    Walk position;
    Index points = 1;
    Index kernel = 1;
    Divisor stride;
    Index dilation = 1;
    Index pad_begin = 0;
    Index point_stride = 0;  // In `patches`, as is the next.
    Index tap_stride = 0;

    // Calls visit(place) for each tap of a patch that falls on the output.
    template <class Visit>
    TANDEM_PORTABLE void for_each_tap(Index index, Index place, const Visit& visit) const {
      const Index start = position(index) + pad_begin;
      const bool skips = dilation == 1 && start >= 0;  // Then only every stride-th tap can fall there.
      TANDEM_ROLLED
      for (Index tap = skips ? stride.remainder(start) : 0; tap < kernel && tap * dilation <= start;
           tap += skips ? stride.value : 1) {
        const Index point = stride.divide(start - tap * dilation);
        if (point * stride.value == start - tap * dilation && point < points)
          visit(place + point * point_stride + tap * tap_stride);
      }
    }
  };

  Axis axes[spatial_axes];
  Walk planes;  // From an output to the patches of its image and channel,
  Walk biases;  // and to its bias.

  // Calls visit(place) for each row of the patches that falls on an output's row.
  template <class Visit>
  TANDEM_PORTABLE void for_each_row(Index index, const Visit& visit) const {
    axes[0].for_each_tap(index, planes(index), [&](Index layer) { axes[1].for_each_tap(index, layer, visit); });
  }

  // Calls visit(place) for each element of the patches that falls on an output.
  template <class Visit>
  TANDEM_PORTABLE void for_each_term(Index index, const Visit& visit) const {
    for_each_row(index, [&](Index row) { axes[2].for_each_tap(index, row, visit); });
  }

  TANDEM_PORTABLE void operator()(Index index) const {
    double sum = arrays[bias] ? load<double>(arrays[bias], biases(index)) : 0;
    for_each_term(index, [&](Index place) { sum += load<double>(arrays[patches], place); });
    store(arrays[output], index, sum);
  }
};

struct Pool : Sliding {
  enum { indices = input + 1 };
  enum class Kind { max, average, average_with_padding };
  Walk planes;         // From an output to the start of its image and channel in the input,
  Walk plane_indices;  // and the same as `indices` counts.
  Point index_strides;
  Kind kind = Kind::max;

  TANDEM_PORTABLE void average(Index index) const {
    const Index plane = planes(index);
    double sum = 0;
    for_each_tap(index, [&](const Point& /*tap*/, const Point& point) {
      sum += load<double>(arrays[input], plane + point.dot(input_strides));
    });
    const bool padded = kind == Kind::average_with_padding;
    for (const SlidingAxis& axis : axes) {
      const Index start = axis.start(index);
      sum /= static_cast<double>(padded ? axis.taps_before(start, axis.size + axis.pad_end)
                                        : axis.taps_before(start, axis.size) - axis.taps_before(start, 0));
    }
    store(arrays[output], index, sum);
  }

  template <class T>
  TANDEM_PORTABLE void greatest(Index index) const {
    const Index plane = planes(index);
    T best = lowest<T>(arrays[input].dtype);
    Index where = -1;
    for_each_tap(index, [&](const Point& /*tap*/, const Point& point) {
      const T value = load<T>(arrays[input], plane + point.dot(input_strides));
      if (where >= 0 && (value <= best || is_nan(best))) return;
      best = value;
      where = point.dot(index_strides);
    });
    store(arrays[output], index, best);
    if (arrays[indices]) store(arrays[indices], index, where < 0 ? where : plane_indices(index) + where);
  }

  TANDEM_PORTABLE void operator()(Index index) const {
    if (kind != Kind::max) return average(index);
    with_arithmetic<float>(arrays[input].dtype, [&](auto zero) { greatest<decltype(zero)>(index); });
  }
};

}  // namespace tandem::portable
