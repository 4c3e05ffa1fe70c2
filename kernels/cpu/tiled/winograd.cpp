// 3 x 3 convolutions with fewer multiplications: tiles of the image and the weights are transformed so that the
// convolution becomes one matrix product for each position in a tile.

#include <array>

#include "graph/ops/window.h"
#include "graph/text.h"
#include "kernels/cpu/tiled/operands.h"
#include "kernels/cpu/tiled/tiled.h"

namespace tandem::cpu::tiled {
namespace {

constexpr Index most_positions = 36;
constexpr Index least_tiles = 12;              // For each pass over the weights.
constexpr Index tile_block_floats = 96 << 10;  // Transformed tiles that stay in the second-level cache.

struct Winograd {
  Index images, height, width, channels;
  Index output_height, output_width, filters;
  Index pad_top, pad_left;
  Index side = 0;  // Of a tile of the output.

  Index positions() const { return (side + 2) * (side + 2); }
  Index tiles_across() const { return divide_up(output_width, side); }
  Index tiles_per_image() const { return divide_up(output_height, side) * tiles_across(); }
  Index tiles() const { return images * tiles_per_image(); }
};

// In cycles, roughly. A side of 0 stands for direct convolution.
double cost_of(const Winograd& conv, const Tuning& tuning) {
  constexpr double weights_per_cycle = 2;  // From main memory.
  constexpr double cycles_per_transformed_vector = 3;
  const auto lanes = static_cast<double>(tuning.routines->lanes);
  const auto pairs = static_cast<double>(conv.channels * conv.filters);
  const auto positions = static_cast<double>(conv.side == 0 ? 9 : conv.positions());
  const auto tiles =
      static_cast<double>(conv.side == 0 ? conv.images * conv.output_height * conv.output_width : conv.tiles());
  const double transforms =
      conv.side == 0 ? 0 : cycles_per_transformed_vector * static_cast<double>(conv.channels + conv.filters);
  return positions * (tiles * (pairs / 2 + transforms) / lanes / tuning.threads + pairs / weights_per_cycle);
}

std::optional<Winograd> as_winograd(const Call& call, const Tuning& tuning) {
  if (!call.is("Conv") || call.attrs.integer("group") != 1) return std::nullopt;
  const Window window = window_of(call);
  if (window.kernel != Ints{3, 3} || window.strides != Ints{1, 1} || window.dilations != Ints{1, 1})
    return std::nullopt;
  const Shape& in = call.inputs[0].shape();
  const Shape& out = call.outputs[0].shape();
  if (std::min(in[1], out[1]) < tuning.routines->lanes) return std::nullopt;
  Winograd best{in[0], in[2], in[3], in[1], out[2], out[3], out[1], window.pads_begin[0], window.pads_begin[1]};
  for (const Index side : {2, 4}) {
    Winograd candidate = best;
    candidate.side = side;
    if (cost_of(candidate, tuning) < cost_of(best, tuning)) best = candidate;
  }
  return best.side != 0 ? std::optional(best) : std::nullopt;
}

class WinogradKernel {
 public:
  WinogradKernel(KernelChoice& choice, const Call& call, const Epilogue& epilogue, const Winograd& conv,
                 const Tuning& tuning)
      : conv_(conv),
        routines_(*tuning.routines),
        transforms_(conv.side == 2 ? routines_.winograd_2 : routines_.winograd_4),
        grid_(conv.tiles(), 2 * least_tiles, conv.filters, routines_.panel, tuning.threads),
        weight_stride_(staggered(routines_.packed_count(conv.channels, conv.filters))) {
    // Large weights are worth passing less often, even if the tiles then leave the cache.
    const Index fitting = tile_block_floats / (conv.positions() * (conv.channels + conv.filters));
    const Index wanted =
        std::max(fitting, std::clamp(std::min(conv.channels, conv.filters) / 4, least_tiles, 6 * least_tiles));
    const Index share = grid_.rows(grid_.parts() - 1).size() + 1;
    block_ = round_up(divide_up(share, std::max<Index>(1, share / wanted)), 6);
    input_stride_ = staggered(block_ * conv.channels);
    sum_stride_ = staggered(block_ * conv.filters);
    choice.workspace_bytes = grid_.parts() * scratch_floats() * sizeof(float);
    input_ = add_read(choice, call.inputs[0], channels_last(call.inputs[0].shape()));
    weights_ =
        add_weights(choice, call.inputs[1], epilogue.folding,
                    concat(routines_.instruction_set, " Winograd ", conv.side), conv.positions() * weight_stride_,
                    [*this](const float* from, const float* scales, float* to) { pack(from, scales, to); });
    // A last vector that steps back would add the residual twice.
    tail_ = Tail(choice, epilogue, choice.outputs[0], conv.filters % routines_.lanes == 0);
  }

  void operator()(Addresses addresses) const {
    parallel_for(grid_.parts(), [&](int part) {
      float* zeros = workspace_of(addresses) + part * scratch_floats();
      float* inputs = zeros + in_lines(conv_.channels);
      float* sums = inputs + conv_.positions() * input_stride_;
      std::fill_n(zeros, conv_.channels, 0.0F);
      const Range tiles = grid_.rows(part);
      for (Index first = tiles.begin; first < tiles.end; first += block_) {
        const Index count = std::min(block_, tiles.end - first);
        for (Index i = 0; i < count; ++i) read_tile(addresses, first + i, zeros, inputs + i * conv_.channels);
        multiply(floats_at(addresses, weights_), inputs, sums, count, grid_.columns(part));
        for (Index i = 0; i < count; ++i)
          write_tile(addresses, first + i, sums + i * conv_.filters, grid_.columns(part));
      }
    });
  }

  // Whether each thread has at least a vector of channels to transform.
  bool fills_vectors() const { return grid_.columns(grid_.parts() - 1).size() >= routines_.lanes; }

 private:
  struct Corner {
    Index image, y, x;
  };

  Corner corner_of(Index tile) const {
    const Index within = tile % conv_.tiles_per_image();
    return {tile / conv_.tiles_per_image(), within / conv_.tiles_across() * conv_.side,
            within % conv_.tiles_across() * conv_.side};
  }

  Index scratch_floats() const { return in_lines(conv_.channels) + conv_.positions() * (input_stride_ + sum_stride_); }

  void pack(const float* weights, const float* scales, float* packed) const {
    const Index count = routines_.packed_count(conv_.channels, conv_.filters);
    const auto taps = std::make_unique_for_overwrite<float[]>(9 * count);
    for (Index tap = 0; tap < 9; ++tap) {
      routines_.pack({weights + tap, conv_.channels, conv_.filters, 9, 9 * conv_.channels, scales}, &taps[tap * count]);
    }
    transforms_.transform_weights(taps.get(), count, packed, weight_stride_);
  }

  void read_tile(Addresses addresses, Index tile, const float* zeros, float* to) const {
    const auto [image, top, left] = corner_of(tile);
    const float* input = floats_at(addresses, input_) + image * conv_.height * conv_.width * conv_.channels;
    std::array<const float*, most_positions> pixels;
    const float** pixel = pixels.data();
    for (Index y = top - conv_.pad_top; y < top - conv_.pad_top + conv_.side + 2; ++y) {
      for (Index x = left - conv_.pad_left; x < left - conv_.pad_left + conv_.side + 2; ++x) {
        const bool inside = y >= 0 && y < conv_.height && x >= 0 && x < conv_.width;
        *pixel++ = inside ? input + (y * conv_.width + x) * conv_.channels : zeros;
      }
    }
    transforms_.transform_input(pixels.data(), conv_.channels, to, input_stride_);
  }

  void multiply(const float* weights, const float* inputs, float* sums, Index tiles, Range filters) const {
    for (Index position = 0; position < conv_.positions(); ++position) {
      routines_.multiply({.a = simd::one_strip(inputs + position * input_stride_, conv_.channels, conv_.channels),
                          .b = weights + position * weight_stride_,
                          .c = sums + position * sum_stride_,
                          .c_stride = conv_.filters,
                          .rows = tiles,
                          .columns = conv_.filters,
                          .first_column = filters.begin,
                          .end_column = filters.end,
                          .next_b = weights + (position + 1) % conv_.positions() * weight_stride_});
    }
  }

  void write_tile(Addresses addresses, Index tile, const float* sums, Range filters) const {
    const auto [image, y, x] = corner_of(tile);
    const Index row_stride = conv_.output_width * conv_.filters;
    const Index offset = (image * conv_.output_height + y) * row_stride + x * conv_.filters + filters.begin;
    simd::Finish finish = tail_.at(addresses, offset, row_stride);
    if (finish.bias != nullptr) finish.bias += filters.begin;
    transforms_.transform_output(
        sums + filters.begin, sum_stride_, filters.size(),
        {output_of(addresses) + offset, row_stride, conv_.filters, std::min(conv_.side, conv_.output_height - y),
         std::min(conv_.side, conv_.output_width - x)},
        finish);
  }

  Winograd conv_;
  const simd::Routines& routines_;
  const simd::WinogradRoutines& transforms_;
  Grid grid_;
  Index weight_stride_;
  Index block_ = 0;  // The tiles that are transformed at once.
  Index input_stride_ = 0;
  Index sum_stride_ = 0;
  Slot input_ = no_slot;
  Slot weights_ = no_slot;
  Tail tail_;
};

}  // namespace

std::optional<KernelChoice> choose_winograd(const Group& group, const Tuning& tuning) {
  const Call& call = group.front();
  const std::optional<Winograd> conv = tuning.expands_weights ? as_winograd(call, tuning) : std::nullopt;
  const std::optional<Epilogue> epilogue = conv ? own_epilogue(group) : std::nullopt;
  if (!epilogue) return std::nullopt;
  KernelChoice choice{.name = concat("tiled:winograd", conv->side),
                      .outputs = {channels_last(call.outputs[0].shape())}};
  const WinogradKernel kernel(choice, call, *epilogue, *conv, tuning);
  if (!kernel.fills_vectors()) return std::nullopt;
  choice.kernel = stateless(kernel);
  return choice;
}

}  // namespace tandem::cpu::tiled
