// Pooling over channels-last tensors. oneDNN's drops NaN, and cannot give minus infinity as a maximum.
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "base/narrow_types.h"
#include "graph/flops.h"
#include "graph/ops/axes.h"
#include "graph/ops/nn/window.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/loops/vectorized.h"
#include "kernels/cpu/tiled/grid.h"
#include "kernels/cpu/tuning.h"
#include "kernels/portable/arithmetic.h"

namespace tandem::cpu {
namespace {

constexpr std::int64_t least_channels = 8;  // Fewer do not fill the vectors.
constexpr std::int64_t channel_block = 32;  // Their totals stay in registers.

// The elements of one window along one axis. Places count elements.
struct Taps {
  std::int64_t first = 0;
  std::int64_t step = 0;
  std::int64_t count = 1;
  std::int64_t divisor = 1;
};

struct Pool {
  std::int64_t images = 0;
  std::int64_t channels = 0;
  std::int64_t image_stride = 0;
  std::array<std::vector<Taps>, 3> windows = {{{Taps()}, {Taps()}, {Taps()}}};  // For each output along each axis.
  int threads = 1;
};

template <class T>
struct Maximum {
  using Element = T;
  using Total = T;
  static constexpr Total start =
      std::is_integral_v<T> ? std::numeric_limits<T>::lowest() : -std::numeric_limits<T>::infinity();
  static Total add(Total total, T x) { return portable::maximum(x, total); }
  static T finish(Total total, double /*count*/) { return total; }
};

// For a window so small that a float's rounding does no harm. The scale keeps the sum from overflowing.
struct SmallMean {
  using Element = float;
  using Total = float;
  static constexpr int most_taps = 64;
  static constexpr Total start = 0;
  static Total add(Total total, float x) { return total + x * (1.0F / most_taps); }
  static float finish(Total total, double count) { return total / (static_cast<float>(count) / most_taps); }
};

// For a larger window. pool_window takes it as small ones, and adds up their totals in double.
struct LargeMean : SmallMean {};

template <class Rule, class T, class Count>
void pool_window(const Taps& z, const Taps& y, const Taps& x, const T* corner, double divisor, T* output,
                 Count channels) {
  std::array<typename Rule::Total, channel_block> totals;
  totals.fill(Rule::start);
  constexpr bool in_runs = std::is_same_v<Rule, LargeMean>;
  const std::int64_t run = in_runs ? SmallMean::most_taps : x.count;
  [[maybe_unused]] std::array<double, channel_block> sums{};
  for (std::int64_t k = 0; k < z.count; ++k) {
    for (std::int64_t i = 0; i < y.count; ++i) {
      for (std::int64_t first = 0; first < x.count; first += run) {
        for (std::int64_t j = first; j < std::min(first + run, x.count); ++j) {
          const T* pixel = corner + k * z.step + i * y.step + j * x.step;
#pragma omp simd
          for (std::int64_t c = 0; c < std::int64_t{channels}; ++c) totals[c] = Rule::add(totals[c], pixel[c]);
        }
        if constexpr (in_runs) {
#pragma omp simd
          for (std::int64_t c = 0; c < std::int64_t{channels}; ++c) sums[c] += std::exchange(totals[c], 0.0F);
        }
      }
    }
  }
#pragma omp simd
  for (std::int64_t c = 0; c < std::int64_t{channels}; ++c)
    output[c] = in_runs ? static_cast<T>(sums[c] * SmallMean::most_taps / divisor) : Rule::finish(totals[c], divisor);
}

template <class Rule, class T>
void pool_pixels(const Pool& pool, const T* input, T* output, tiled::Range pixels, tiled::Range channels) {
  const auto [begin, end] = pixels;
  const auto& [planes, rows, columns] = pool.windows;
  for (std::int64_t pixel = begin; pixel < end;) {
    const std::int64_t row = pixel / std::ssize(columns);
    const std::int64_t plane = row / std::ssize(rows);
    const Taps& z = planes[plane % planes.size()];
    const Taps& y = rows[row % rows.size()];
    const T* line = input + plane / std::ssize(planes) * pool.image_stride + z.first + y.first;
    for (std::size_t column = pixel % columns.size(); column < columns.size() && pixel < end; ++column, ++pixel) {
      const Taps& x = columns[column];
      const double divisor =
          static_cast<double>(z.divisor) * static_cast<double>(y.divisor) * static_cast<double>(x.divisor);
      std::int64_t c = channels.begin;
      const auto take = [&](auto count) {
        for (; count > 0 && c + count <= channels.end; c += count) {
          pool_window<Rule>(z, y, x, line + x.first + c, divisor, output + pixel * pool.channels + c, count);
        }
      };
      take(std::integral_constant<std::int64_t, channel_block>());
      take(std::integral_constant<std::int64_t, least_channels>());
      take(channels.end - c);
    }
  }
}

template <class Rule>
void run(const Pool& pool, Addresses addresses) {
  const auto* const input = reinterpret_cast<const Rule::Element*>(addresses[0]);
  auto* const output = reinterpret_cast<Rule::Element*>(addresses[1]);
  std::int64_t pixels = pool.images;
  for (const std::vector<Taps>& axis : pool.windows) pixels *= std::ssize(axis);
  const int threads = pool.images * pool.image_stride > 32768 ? pool.threads : 1;
  const tiled::Grid grid(pixels, 1, pool.channels, channel_block, threads);
  parallel_for(grid.parts(), [&](int part) {
    portable::vectorized([&] { pool_pixels<Rule>(pool, input, output, grid.rows(part), grid.columns(part)); });
  });
}

// The windows along one axis. Only a launch lists them, so that planning takes no memory for a long axis.
struct PoolAxis {
  Window window;
  std::size_t axis = 0;
  std::int64_t size = 0;
  std::int64_t stride = 0;
  bool counts_padding = false;

  Taps at(std::int64_t index) const {
    const std::int64_t step = window.dilations[axis];
    const std::int64_t start = index * window.strides[axis] - window.pads_begin[axis];
    const auto taps_before = [&](std::int64_t end) {
      return std::clamp<std::int64_t>((end - start + step - 1) / step, 0, window.kernel[axis]);
    };
    const std::int64_t count = taps_before(size) - taps_before(0);
    return {(start + taps_before(0) * step) * stride, step * stride, count,
            counts_padding ? taps_before(size + window.pads_end[axis]) : count};
  }

  // Unless the taps can step over the whole input, a window misses it only at either end.
  bool may_have_empty_window() const {
    const bool steps_over = window.kernel[axis] > 1 && window.dilations[axis] > size;
    return steps_over || at(0).count == 0 || at(window.output[axis] - 1).count == 0;
  }

  std::vector<Taps> all() const {
    std::vector<Taps> taps;
    for (std::int64_t index = 0; index < window.output[axis]; ++index) taps.push_back(at(index));
    return taps;
  }
};

// A reduction over an image is a pool with one window. It is not worth a change of layout.
std::optional<Window> window_for(const Call& call) {
  if (call.is("MaxPool") || call.is("AveragePool")) return window_of(call);
  const Shape& shape = call.inputs[0].shape();
  if ((!call.is("ReduceMax") && !call.is("ReduceMean")) || shape.size() != 4 || reduced_axes(call) != Ints{2, 3} ||
      !same_layout(shape, call.inputs[0].layout.strides, channels_last(shape))) {
    return std::nullopt;
  }
  return Window{.kernel = {shape[2], shape[3]},
                .strides = {1, 1},
                .dilations = {1, 1},
                .pads_begin = {0, 0},
                .pads_end = {0, 0},
                .overhang = {0, 0},
                .output = {1, 1}};
}

}  // namespace

std::optional<KernelChoice> choose_pooling(const Group& group, int threads) {
  const Call& call = group.front();
  if (group.size() != 1 || !call.has_input(0) || call.has_output(1)) return std::nullopt;
  const Operand& input = call.inputs[0];
  const Shape& shape = input.shape();
  const bool pools_codes = is_8_bit_integer(input.dtype()) && call.is("MaxPool");
  if ((input.dtype() != DType::float32 && !pools_codes) || input.rank() < 3 || input.rank() > 5 ||
      shape[1] < least_channels)
    return std::nullopt;
  const Strides strides = channels_last(shape);
  // Along one axis, the portable kernel's runs are long enough.
  if (input.rank() == 3 && !same_layout(shape, input.layout.strides, strides)) return std::nullopt;
  const std::optional<Window> window = window_for(call);
  if (!window || std::ranges::max(window->output) > longest_listed_axis) return std::nullopt;

  const bool counts_padding = call.is("AveragePool") && call.attrs.flag("count_include_pad");
  std::vector<PoolAxis> axes;
  for (std::size_t axis = 0; axis + 2 < shape.size(); ++axis) {
    axes.push_back({*window, axis, shape[axis + 2], strides[axis + 2], counts_padding});
  }
  // What a window with no elements gives is the portable kernel's to say.
  if (std::ranges::any_of(axes, &PoolAxis::may_have_empty_window)) return std::nullopt;

  const double taps = std::accumulate(window->kernel.begin(), window->kernel.end(), 1.0, std::multiplies());
  const auto mean = taps <= SmallMean::most_taps ? run<SmallMean> : run<LargeMean>;
  const auto of_codes = input.dtype() == DType::int8 ? run<Maximum<std::int8_t>> : run<Maximum<std::uint8_t>>;
  const auto function = pools_codes                                  ? of_codes
                        : call.is("MaxPool") || call.is("ReduceMax") ? run<Maximum<float>>
                                                                     : mean;
  const auto kernel = [shape, strides, axes, threads, function](Queue& /*queue*/) -> Launch {
    Pool pool{.images = shape[0], .channels = shape[1], .image_stride = strides[0], .threads = threads};
    std::ranges::transform(axes, pool.windows.end() - std::ssize(axes), &PoolAxis::all);
    return [pool = std::move(pool), function](Addresses addresses) { function(pool, addresses); };
  };
  KernelChoice choice{.name = "cpu:pool",
                      .operands = {Read{.value = input.value, .strides = strides}},
                      .outputs = {channels_last(call.outputs[0].shape())},
                      .kernel = kernel};
  choice.outputs.resize(call.outputs.size());
  constexpr double flops_of_a_tap = 12;
  choice.slowdown = flops_of_a_tap * taps * static_cast<double>(call.outputs[0].type.count()) / flops_of(call);
  return choice;
}

}  // namespace tandem::cpu
