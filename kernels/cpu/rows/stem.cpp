// The first layer of a network, whose pixels have so few channels that each row of a window is one strip of a product.

#include <array>
#include <numeric>

#include "base/text.h"
#include "kernels/cpu/conv1d/line_transform.h"
#include "kernels/cpu/loops/vectorized.h"
#include "kernels/cpu/rows/stage.h"
#include "kernels/cpu/winograd/guard.h"

namespace tandem::cpu::tiled {
namespace {

static_assert(most_window_side <= simd::most_strips && most_stem_channels <= simd::most_interleaved);

// Brings the channels of each pixel together, with zeros for the padding on all sides.
RowStage padding_stage(const Call& call, Index height, Index width, const simd::Routines& routines,
                       KernelChoice& choice) {
  const Operand& input = call.inputs[0];
  const Strides strides = input.layout.strides;
  const Slot slot = add_read(choice, input, strides);
  const Index channels = input.shape()[1];
  const WindowAxis down = window_axis_of(call, 0);
  const WindowAxis across = window_axis_of(call, 1);
  return {{.kernel = 0}, height, width * channels, [=, &routines](const RowWork& work) {
            const Index y = work.rows.begin - down.pad;
            float* const end = work.output + width * channels;
            if (!down.holds(y)) return std::fill(work.output, end, 0.0F);
            const float* const row = floats_at(work.addresses, slot) + work.image * strides[0] + y * strides[2];
            float* const to = std::fill_n(work.output, across.pad * channels, 0.0F);
            std::fill(to + across.size * channels, end, 0.0F);
            std::array<simd::Strip, most_stem_channels> planes;
            for (Index c = 0; c < channels; ++c) planes[c] = {row + c * strides[1], 0, across.size};
            if (strides[3] == 1 && across.size >= routines.lanes)
              return routines.interleave(std::span(planes).first(channels), 1, to);
            for (Index c = 0; c < channels; ++c) {
              for (Index x = 0; x < across.size; ++x) to[x * channels + c] = planes[c].data[x * strides[3]];
            }
          }};
}

// Multiplies the windows where they lie in the padded rows.
struct DirectStem {
  DirectStem(const RowLayer& layer, const simd::Routines& given, KernelChoice& choice)
      : routines(given),
        down(window_axis_of(layer.call, 0)),
        step(window_axis_of(layer.call, 1).stride * layer.call.inputs[0].shape()[1]),
        depth(window_axis_of(layer.call, 1).kernel * layer.call.inputs[0].shape()[1]),
        filters(layer.call.outputs[0].shape()[1]),
        width(layer.call.outputs[0].shape()[3]),
        weights(add_filters(choice, layer.call.inputs[1], layer.epilogue.affine, routines)),
        tail(choice, layer.epilogue, {}, false) {}

  void operator()(const RowWork& work) const { make(work, 0, {0, width}); }

  // Some pixels of one of the work's rows.
  void make(const RowWork& work, Index row, Range pixels) const {
    std::array<simd::Strip, most_window_side> strips;
    for (Index i = 0; i < down.kernel; ++i)
      strips[i] = {work.inputs[row * down.stride + i] + pixels.begin * step, step, depth};
    routines.multiply({.a = std::span(strips).first(down.kernel),
                       .b = floats_at(work.addresses, weights),
                       .c = work.output + row * work.output_stride + pixels.begin * filters,
                       .c_stride = filters,
                       .rows = pixels.size(),
                       .columns = filters,
                       .finish = tail.at(work.addresses, 0, 0)});
  }

  const simd::Routines& routines;
  WindowAxis down;
  Index step;   // From one window to the next in a row, in floats.
  Index depth;  // Of one row of a window.
  Index filters;
  Index width;
  Slot weights;
  EpilogueOperands tail;
};

// Makes four rows at once with about half the multiplications. With a stride of s, every s-th row of the image meets
// every s-th row of the filter. Each such phase is a convolution of three or four taps, which Winograd's method takes.
class WinogradStem {
 public:
  static bool suits(const Call& call) {
    constexpr Index least_depth = 24;  // Of a product. With less, the transforms cost what is saved.
    const WindowAxis down = window_axis_of(call, 0);
    const Index taps = divide_up(down.kernel, down.stride);
    return down.stride > 1 && (taps == 3 || taps == 4) && down.stride * (taps + 3) <= most_stage_inputs &&
           down.stride * window_axis_of(call, 1).kernel * call.inputs[0].shape()[1] >= least_depth &&
           call.outputs[0].shape()[2] >= LineTransform::outputs && call.outputs[0].shape()[3] >= piece_pixels;
  }

  WinogradStem(const RowLayer& layer, const DirectStem& direct, KernelChoice& choice)
      : direct_(direct),
        routines_(direct.routines),
        phases_(direct.down.stride),
        transform_{divide_up(direct.down.kernel, phases_)},
        weight_stride_(staggered(routines_.packed_count(phases_ * direct.depth, direct.filters))),
        line_floats_((direct.width - 1) * direct.step + direct.depth),
        line_stride_(staggered(line_floats_)),
        sum_stride_(staggered(piece_pixels * direct.filters)) {
    const Index channels = layer.call.inputs[0].shape()[1];
    weights_ = add_weights(
        choice, layer.call.inputs[1], layer.epilogue.affine,
        concat(routines_.instruction_set, " Winograd in ", phases_, " phases"), flag_offset() + 1,
        [*this, channels](const float* from, const float* scales, float* to) { pack(from, scales, channels, to); });
  }

  Index input_rows() const { return phases_ * transform_.positions(); }
  Index scratch_floats() const { return (input_rows() + 2) * line_stride_ + transform_.positions() * sum_stride_; }

  void operator()(const RowWork& work) const {
    const auto make_directly = [&](Range pixels) {
      for (Index row = 0; row < work.rows.size(); ++row) direct_.make(work, row, pixels);
    };
    const float* const packed = floats_at(work.addresses, weights_);
    if (packed[flag_offset()] == 0) return make_directly({0, direct_.width});
    float* const lines = work.scratch;  // For each position, one for each phase.
    float* const margins = lines + input_rows() * line_stride_;
    for (Index phase = 0; phase < phases_; ++phase) {
      std::array<const float*, LineTransform::points.size()> rows;
      for (Index i = 0; i < transform_.positions(); ++i) rows[i] = work.inputs[i * phases_ + phase];
      transform_.routines_in(routines_).transform_input(rows.data(), line_floats_, lines + phase * line_stride_,
                                                        phases_ * line_stride_, nullptr, nullptr);
    }
    find_margins(work.inputs, margins);
    for (Index first = 0; first < direct_.width; first += piece_pixels) {
      const Range pixels{first, std::min(first + piece_pixels, direct_.width)};
      if (are_within(packed, margins, pixels) && are_within(packed, margins + line_stride_, pixels)) {
        multiply(work, pixels, lines, margins + 2 * line_stride_);
      } else {
        make_directly(pixels);
      }
    }
  }

 private:
  static constexpr Index piece_pixels = 24;  // Their sums stay near the first-level cache.

  // After the weights comes the importance of each element in a row of a window.
  Index importance_offset() const { return transform_.positions() * weight_stride_; }

  // The transform would turn an infinite weight into NaN, and let a pixel leak through a 0 that has other weights above
  // or below it. A flag at the end is 0 for such filters.
  Index flag_offset() const { return importance_offset() + direct_.depth; }

  void pack(const float* from, const float* scales, Index channels, float* to) const {
    const Index kernel_rows = direct_.down.kernel;
    const Index across = direct_.depth / channels;
    const Index depth = phases_ * direct_.depth;
    std::vector<float> matrix(direct_.filters * depth);
    bool may_transform = true;
    for (Index position = 0; position < transform_.positions(); ++position) {
      const std::array factors = transform_.factors(position);
      for (Index i = 0; i < std::ssize(matrix); ++i) {
        const float* const column =
            from + (i / depth * channels + i % channels) * kernel_rows * across + i / channels % across;
        double sum = 0;
        for (Index y = i / direct_.depth % phases_; y < kernel_rows; y += phases_) {
          sum += factors[y / phases_] * column[y * across];
          may_transform &= (column[y * across] == 0) == (column[0] == 0);
        }
        matrix[i] = static_cast<float>(sum * scales[i / depth]);
        may_transform &= std::abs(matrix[i]) <= largest_transformed_weight;
      }
      routines_.pack({matrix.data(), depth, direct_.filters, 1, depth}, to + position * weight_stride_);
    }
    std::fill_n(to + importance_offset(), direct_.depth, 0.0F);
    const auto moved = by_tap(from, direct_.filters, channels, kernel_rows * across);
    for (Index filter = 0; filter < direct_.filters; ++filter) {
      std::vector<float> largest(direct_.depth);
      for (Index i = 0; i < kernel_rows * direct_.depth; ++i) {
        float& most = largest[i % direct_.depth];
        most = std::max(most, std::abs(moved[filter * kernel_rows * direct_.depth + i]));
      }
      raise_importances(largest, to + importance_offset());
    }
    to[flag_offset()] = may_transform ? 1 : 0;
  }

  // Two lines that tell for each element how far the tile's energy is below its bound. One is judged by rows that both
  // upper windows hold, and one by others that both lower windows hold.
  void find_margins(const float* const* rows, float* upper) const {
    const auto [early, late] = std::minmax({direct_.down.kernel, 3 * phases_});
    const std::array<Range, 2> shared{{{phases_, early}, {late, 2 * phases_ + direct_.down.kernel}}};
    float* const lower = upper + line_stride_;
    std::fill_n(upper, 2 * line_stride_, 0.0F);
    for (Index y = 0; y < input_rows(); ++y) {
      const auto share_in = [&](Range some) {
        return (y >= some.begin && y < some.end ? 1 : 0) - 1 / most_energy_ratio;
      };
      portable::for_each_lane(line_floats_,
                              [=, row = rows[y], above = share_in(shared[0]), below = share_in(shared[1])](Index i) {
                                const float square = row[i] * row[i];
                                upper[i] += above * square;
                                lower[i] += below * square;
                              });
    }
  }

  // Whether the tiles of these pixels keep their bound. Mostly each element does, and then no window need be summed.
  bool are_within(const float* packed, const float* margins, Range pixels) const {
    const float* const first = margins + pixels.begin * direct_.step;
    const auto is_within = [](float margin) { return (int{margin >= 0} & int{margin < INFINITY}) != 0; };
    if (portable::all_lanes((pixels.size() - 1) * direct_.step + direct_.depth,
                            [=](Index i) { return is_within(first[i]); }))
      return true;
    for (const float* window = first; window < first + pixels.size() * direct_.step; window += direct_.step) {
      if (!is_within(std::transform_reduce(window, window + direct_.depth, packed + importance_offset(), 0.0F)))
        return false;
    }
    return true;
  }

  void multiply(const RowWork& work, Range pixels, const float* lines, float* sums) const {
    const Index filters = direct_.filters;
    for (Index position = 0; position < transform_.positions(); ++position) {
      std::array<simd::Strip, most_window_side> strips;
      for (Index phase = 0; phase < phases_; ++phase) {
        strips[phase] = {lines + (position * phases_ + phase) * line_stride_ + pixels.begin * direct_.step,
                         direct_.step, direct_.depth};
      }
      routines_.multiply({.a = std::span(strips).first(phases_),
                          .b = floats_at(work.addresses, weights_) + position * weight_stride_,
                          .c = sums + position * sum_stride_,
                          .c_stride = filters,
                          .rows = pixels.size(),
                          .columns = filters});
    }
    const simd::Finish finish = direct_.tail.at(work.addresses, 0, 0);
    for (Index x = pixels.begin; x < pixels.end; ++x, sums += filters) {
      transform_.routines_in(routines_).transform_output(sums, sum_stride_, filters, work.output + x * filters,
                                                         work.output_stride, work.rows.size(), finish);
    }
  }

  DirectStem direct_;
  const simd::Routines& routines_;
  Index phases_;
  LineTransform transform_;
  Index weight_stride_;
  Index line_floats_;
  Index line_stride_;
  Index sum_stride_;
  Slot weights_ = no_slot;
};

}  // namespace

void add_stem_stages(const RowLayer& layer, const Tuning& tuning, KernelChoice& choice, std::vector<RowStage>& stages) {
  const DirectStem direct(layer, *tuning.routines, choice);
  const Index height = layer.call.outputs[0].shape()[2];
  RowStage stage{
      {.kernel = direct.down.kernel, .stride = direct.down.stride}, height, direct.width * direct.filters, direct};
  if (tuning.expands_weights && WinogradStem::suits(layer.call)) {
    const WinogradStem winograd(layer, direct, choice);
    stage.make = winograd;
    stage.rows_at_once = LineTransform::outputs;
    stage.scratch_floats = winograd.scratch_floats();
    stage.down.kernel = winograd.input_rows();
    stage.down.stride *= stage.rows_at_once;
  }
  stage.down.size = stage.down.place(divide_up(height, stage.rows_at_once) - 1, stage.down.kernel);
  const WindowAxis across = window_axis_of(layer.call, 1);
  const Index width = std::max(across.pad + across.size, (direct.width - 1) * across.stride + across.kernel);
  stages.push_back(padding_stage(layer.call, stage.down.size, width, *tuning.routines, choice));
  stages.push_back(std::move(stage));
}

}  // namespace tandem::cpu::tiled
