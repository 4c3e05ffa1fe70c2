// Pooling over channels-last images. oneDNN's drops NaN, and cannot give minus infinity as a maximum.
#include <array>
#include <cmath>
#include <limits>

#include "graph/ops/axes.h"
#include "graph/ops/window.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/portable_loops.h"
#include "kernels/cpu/tuning.h"

namespace tandem::cpu {
namespace {

constexpr std::int64_t least_channels = 8;  // Fewer do not fill the vectors.
constexpr std::int64_t channel_block = 128;

// The elements of one window along one axis.
struct Taps {
  std::int64_t first = 0;
  std::int64_t count = 0;
  std::int64_t divisor = 0;
};

struct Pool {
  std::int64_t images = 0;
  std::int64_t channels = 0;
  Strides strides;  // Of the input.
  Ints dilations;
  std::vector<Taps> rows;  // One for each of the output's.
  std::vector<Taps> columns;
  int threads = 1;
};

struct Maximum {
  using Total = float;
  static constexpr Total start = -std::numeric_limits<float>::infinity();
  static Total add(Total total, float x) { return x > total || std::isnan(x) ? x : total; }
  static float finish(Total total, double /*share*/) { return total; }
};

struct Mean {
  using Total = double;
  static constexpr Total start = 0;
  static Total add(Total total, float x) { return total + x; }
  static float finish(Total total, double share) { return static_cast<float>(total * share); }
};

template <class Rule>
void pool_window(const Pool& pool, const Taps& rows, const Taps& columns, const float* image, float* output,
                 std::int64_t channels) {
  std::array<typename Rule::Total, channel_block> totals;
  std::fill_n(totals.begin(), channels, Rule::start);
  for (std::int64_t i = 0; i < rows.count; ++i) {
    for (std::int64_t j = 0; j < columns.count; ++j) {
      const float* pixel = image + (rows.first + i * pool.dilations[0]) * pool.strides[2] +
                           (columns.first + j * pool.dilations[1]) * pool.strides[3];
      for (std::int64_t c = 0; c < channels; ++c) totals[c] = Rule::add(totals[c], pixel[c]);
    }
  }
  const double share = 1 / (static_cast<double>(rows.divisor) * static_cast<double>(columns.divisor));
  for (std::int64_t c = 0; c < channels; ++c) output[c] = Rule::finish(totals[c], share);
}

template <class Rule>
void run(const Pool& pool, const float* input, float* output) {
  const std::int64_t height = std::ssize(pool.rows);
  const std::int64_t width = std::ssize(pool.columns);
  const std::int64_t blocks = (pool.channels + channel_block - 1) / channel_block;
  const int threads = pool.images * pool.strides[0] > 32768 ? pool.threads : 1;
  portable::share_out(pool.images * height * blocks, threads, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t index = begin; index < end; ++index) {
      const std::int64_t row = index / blocks;
      const std::int64_t c = index % blocks * channel_block;
      for (std::int64_t x = 0; x < width; ++x) {
        pool_window<Rule>(pool, pool.rows[row % height], pool.columns[x], input + row / height * pool.strides[0] + c,
                          output + (row * width + x) * pool.channels + c, std::min(channel_block, pool.channels - c));
      }
    }
  });
}

// The windows along one axis. Only a launch lists them, so that planning takes no memory for a long axis.
struct PoolAxis {
  Window window;
  std::size_t axis = 0;
  std::int64_t size = 0;
  bool counts_padding = false;

  Taps at(std::int64_t index) const {
    const std::int64_t step = window.dilations[axis];
    const std::int64_t start = index * window.strides[axis] - window.pads_begin[axis];
    const auto taps_before = [&](std::int64_t end) {
      return std::clamp<std::int64_t>((end - start + step - 1) / step, 0, window.kernel[axis]);
    };
    const std::int64_t count = taps_before(size) - taps_before(0);
    return {start + taps_before(0) * step, count, counts_padding ? taps_before(size + window.pads_end[axis]) : count};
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
  if ((!call.is("ReduceMax") && !call.is("ReduceMean")) || reduced_axes(call) != Ints{2, 3} ||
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
  if (input.dtype() != DType::float32 || input.rank() != 4 || shape[1] < least_channels) return std::nullopt;
  const std::optional<Window> window = window_for(call);
  if (!window || std::ranges::max(window->output) > longest_listed_axis) return std::nullopt;

  const bool counts_padding = call.is("AveragePool") && call.attrs.flag("count_include_pad");
  const PoolAxis down{*window, 0, shape[2], counts_padding};
  const PoolAxis across{*window, 1, shape[3], counts_padding};
  // What a window with no elements gives is the portable kernel's to say.
  if (down.may_have_empty_window() || across.may_have_empty_window()) return std::nullopt;

  const auto function = call.is("MaxPool") || call.is("ReduceMax") ? run<Maximum> : run<Mean>;
  const auto kernel = [shape, down, across, threads, function](Queue& /*queue*/) -> Launch {
    Pool pool{shape[0], shape[1], channels_last(shape), down.window.dilations, down.all(), across.all(), threads};
    return [pool = std::move(pool), function](Addresses addresses) {
      function(pool, reinterpret_cast<const float*>(addresses[0]), reinterpret_cast<float*>(addresses[1]));
    };
  };
  KernelChoice choice{.name = "cpu:pool",
                      .operands = {Read{.value = input.value, .strides = channels_last(shape)}},
                      .outputs = {channels_last(call.outputs[0].shape())},
                      .kernel = kernel};
  choice.outputs.resize(call.outputs.size());
  return choice;
}

}  // namespace tandem::cpu
