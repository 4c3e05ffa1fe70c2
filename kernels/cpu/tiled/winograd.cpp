// 3 x 3 convolutions with fewer multiplications: tiles of the image and the weights are transformed so that the
// convolution becomes one matrix product for each position in a tile.
//
// A tile's rounding error is relative to its largest value, and reaches all of its outputs. So a tile that has far
// more energy than one of its windows, as at a no-data pixel or the edge of a masked region, is computed directly.

#include <array>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "graph/ops/nn/window.h"
#include "kernels/cpu/tiled/concat_input.h"
#include "kernels/cpu/tiled/tiled.h"

namespace tandem::cpu::tiled {
namespace {

constexpr Index most_positions = 36;
constexpr Index least_tiles = 12;              // For each pass over the weights.
constexpr Index least_slice_filters = 64;      // Of a grouped convolution.
constexpr Index tile_block_floats = 96 << 10;  // Transformed tiles that stay in the second-level cache.

// Of the sums of squares of a tile and of one pixel in each of its windows. An even tile has 36. At this ratio the
// rounding error is about 2e-4 of a typical output.
constexpr float most_energy_ratio = 2048;
constexpr float largest_transformed_weight = 1e30F;

struct Winograd {
  Index images, height, width, channels;
  Index output_height, output_width, filters;
  Index pad_top, pad_left;
  Index groups;
  bool has_zeros;  // In its input, probably.
  Index side = 0;  // Of a tile of the output.

  Index depth() const { return channels / groups; }
  Index group_filters() const { return filters / groups; }
  Index positions() const { return (side + 2) * (side + 2); }
  Index tiles_across() const { return divide_up(output_width, side); }
  Index tiles_per_image() const { return divide_up(output_height, side) * tiles_across(); }
  Index tiles() const { return images * tiles_per_image(); }
};

// In cycles of one thread, roughly. A side of 0 stands for direct convolution.
double cost_of(const Winograd& conv, const Tuning& tuning) {
  // From main memory, which a second thread speeds up far less than it does arithmetic.
  const double weights_per_cycle = tuning.threads == 1 ? 2 : 1.4;
  constexpr double cycles_per_transformed_vector = 3;
  const auto lanes = static_cast<double>(tuning.routines->lanes);
  constexpr double slowdown_of_groups = 1.15;
  constexpr double slowdown_of_transformed_groups = 2;
  constexpr double slowdown_with_zeros = 0.6;
  const double slowdown = conv.groups > 1 ? (conv.side > 0 ? slowdown_of_transformed_groups : slowdown_of_groups)
                          : conv.side == 0 && conv.has_zeros ? slowdown_with_zeros
                                                             : 1;
  const auto pairs = static_cast<double>(conv.depth() * conv.filters);
  const auto positions = static_cast<double>(conv.side == 0 ? 9 : conv.positions());
  const auto tiles =
      static_cast<double>(conv.side == 0 ? conv.images * conv.output_height * conv.output_width : conv.tiles());
  const double transforms =
      conv.side == 0 ? 0 : cycles_per_transformed_vector * static_cast<double>(conv.channels + conv.filters);
  const auto [less, more] =
      std::minmax({tiles * (slowdown * pairs / 2 + transforms) / lanes, pairs / weights_per_cycle});
  constexpr double unhidden_share = 0.4;  // Weights are fetched while the ones before them are multiplied.
  return positions * (more + unhidden_share * less);
}

std::optional<Winograd> as_winograd(const Group& group, const Tuning& tuning) {
  const Call& call = group.front();
  if (!call.is("Conv")) return std::nullopt;
  const Window window = window_of(call);
  if (window.kernel != Ints{3, 3} || window.strides != Ints{1, 1} || window.dilations != Ints{1, 1})
    return std::nullopt;
  const Shape& in = call.inputs[0].shape();
  const Shape& out = call.outputs[0].shape();
  if (std::min(in[1], out[1]) < tuning.routines->lanes) return std::nullopt;
  // Each window must hold a pixel of the image, to be compared with.
  if (std::max(std::ranges::max(window.pads_begin), std::ranges::max(window.pads_end)) > 2) return std::nullopt;
  Winograd best{in[0],
                in[2],
                in[3],
                in[1],
                out[2],
                out[3],
                out[1],
                window.pads_begin[0],
                window.pads_begin[1],
                call.attrs.integer("group"),
                expects_zeros(call, *tuning.routines)};
  const Index lanes = tuning.routines->lanes;
  if (best.groups > 1 &&
      (best.depth() < lanes || best.depth() > simd::GroupedProduct::most_depth || best.group_filters() % lanes != 0)) {
    return std::nullopt;
  }
  for (const Index side : {2, 4}) {
    Winograd candidate = best;
    candidate.side = side;
    if (cost_of(candidate, tuning) < cost_of(best, tuning)) best = candidate;
  }
  return best.side != 0 ? std::optional(best) : std::nullopt;
}

class WinogradKernel {
 public:
  WinogradKernel(KernelChoice& choice, const ConcatInput& joined, const Epilogue& epilogue, const Winograd& conv,
                 const Tuning& tuning)
      : conv_(conv),
        routines_(*tuning.routines),
        transforms_(conv.side == 2 ? routines_.winograd_2 : routines_.winograd_4),
        unit_(conv.groups == 1 ? routines_.panel : std::lcm(conv.group_filters(), routines_.panel)),
        grid_(conv.tiles(), 2 * least_tiles, conv.filters - leftover(), unit_, tuning.threads),
        slice_filters_(conv.groups == 1 ? conv.filters : std::min(conv.filters, round_up(least_slice_filters, unit_))),
        slice_channels_(slice_filters_ / conv.group_filters() * conv.depth()),
        weight_stride_(staggered(routines_.packed_count(conv.depth(), conv.filters))) {
    // Large weights are worth passing less often, even if the tiles then leave the cache.
    const Index fitting = tile_block_floats / (conv.positions() * (slice_channels_ + slice_filters_));
    const Index wanted =
        std::max(fitting, std::clamp(std::min(conv.depth(), conv.group_filters()) / 4, least_tiles, 6 * least_tiles));
    const Index share = grid_.rows(grid_.parts() - 1).size() + 1;
    block_ = round_up(divide_up(share, std::max<Index>(1, share / wanted)), 6);
    input_stride_ = staggered(block_ * slice_channels_);
    sum_stride_ = staggered(block_ * slice_filters_);
    choice.workspace_bytes = grid_.parts() * scratch_floats() * sizeof(float);
    parts_ = read_parts(choice, joined.parts);
    weights_ = add_weights(choice, joined.rest.front().inputs[1], epilogue.affine,
                           concat(routines_.instruction_set, " Winograd ", conv.side), flag_offset() + 1,
                           [*this](const float* from, const float* scales, float* to) { pack(from, scales, to); });
    // A last vector that steps back would add the residual twice.
    tail_ = EpilogueOperands(choice, epilogue, choice.outputs[0], conv.filters % routines_.lanes == 0);
  }

  void operator()(Addresses addresses) const {
    const auto blocks = static_cast<int>(divide_up(divide_up(conv_.tiles(), grid_.row_parts()), block_));
    in_parallel_pieces_on(grid_.parts(), blocks, [&](int thread, int part, int block) {
      const Scratch scratch = scratch_at(workspace_of(addresses) + thread * scratch_floats());
      Range filters = grid_.columns(part);
      if (filters.end + leftover() == conv_.filters) filters.end = conv_.filters;
      const Range tiles = grid_.rows(part).share(block, blocks, 6);
      std::fill_n(scratch.zeros, slice_channels_, 0.0F);
      for (Index filter = filters.begin; filter < filters.end && tiles.size() > 0; filter += slice_filters_)
        convolve(addresses, tiles, slice_of({filter, std::min(filter + slice_filters_, filters.end)}), scratch);
    });
  }

 private:
  // Filters that are too few to transform by themselves go with the unit before them.
  Index leftover() const { return conv_.filters % unit_ < routines_.lanes ? conv_.filters % unit_ : 0; }

  struct Corner {
    Index image, y, x;
  };

  // Some filters, and the channels that they read. A row of the scratch holds one slice's.
  struct Slice {
    Range channels;
    Index first_filter;
    Range columns;  // The filters, counted from that one.

    Index filter() const { return first_filter + columns.begin; }
  };

  Slice slice_of(Range filters) const {
    if (conv_.groups == 1) return {{0, conv_.channels}, 0, filters};
    const auto channel_of = [&](Index filter) { return filter / conv_.group_filters() * conv_.depth(); };
    return {{channel_of(filters.begin), channel_of(filters.end)}, filters.begin, {0, filters.size()}};
  }

  Corner corner_of(Index tile) const {
    const Index within = tile % conv_.tiles_per_image();
    return {tile / conv_.tiles_per_image(), within / conv_.tiles_across() * conv_.side,
            within % conv_.tiles_across() * conv_.side};
  }

  // One thread's workspace.
  struct Scratch {
    float* zeros;
    float* inputs;
    float* sums;
    float* panel;
    Index* tiles;
  };

  // Where each part but the first starts, and where the last ends.
  std::array<Index, 5> scratch_offsets() const {
    std::array offsets{in_lines(slice_channels_), conv_.positions() * input_stride_, conv_.positions() * sum_stride_,
                       in_lines(conv_.depth() * routines_.panel), in_lines(2 * block_)};
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    return offsets;
  }

  Index scratch_floats() const { return scratch_offsets().back(); }

  Scratch scratch_at(float* first) const {
    const std::array at = scratch_offsets();
    return {first, first + at[0], first + at[1], first + at[2], reinterpret_cast<Index*>(first + at[3])};
  }

  void convolve(Addresses addresses, Range tiles, const Slice& slice, const Scratch& scratch) const {
    const float* weights = floats_at(addresses, weights_);
    const std::span<Index> block(scratch.tiles, tiles.size());
    Index even = 0;  // These tiles go to the front of the block, and the others to its back.
    for (Index i = 0; i < tiles.size(); ++i) {
      const bool is_even = is_transformed(weights) && read_tile(addresses, tiles.begin + i, slice.channels,
                                                                scratch.zeros, scratch.inputs + even * slice_channels_);
      block[is_even ? even : tiles.size() - 1 - (i - even)] = tiles.begin + i;
      even += is_even ? 1 : 0;
    }
    if (even > 0) multiply(weights, scratch, even, slice);
    for (Index i = 0; i < even; ++i) write_tile(addresses, block[i], scratch.sums + i * slice_filters_, slice);
    if (even < tiles.size()) convolve_directly(addresses, block.subspan(even), slice, scratch);
  }

  // The transform would turn an infinite weight into NaN. Such a filter is stored as its nine taps, and a flag says so.
  Index flag_offset() const { return conv_.positions() * weight_stride_; }
  bool is_transformed(const float* packed) const { return packed[flag_offset()] != 0; }

  void pack(const float* weights, const float* scales, float* packed) const {
    const Index count = routines_.packed_count(conv_.depth(), conv_.filters);
    const auto taps = std::make_unique_for_overwrite<float[]>(9 * count);
    const auto moved = by_tap(weights, conv_.filters, conv_.depth(), 9);
    int extreme = 0;
    for (Index tap = 0; tap < 9; ++tap) {
      routines_.pack({&moved[tap * conv_.depth()], conv_.depth(), conv_.filters, 1, 9 * conv_.depth(), scales},
                     &taps[tap * count]);
      for (const float x : std::span(&taps[tap * count], count))
        extreme |= std::abs(x) <= largest_transformed_weight ? 0 : 1;
    }
    packed[flag_offset()] = extreme == 0 ? 1 : 0;
    if (extreme == 0) return transforms_.transform_weights(taps.get(), count, packed, weight_stride_);
    for (Index tap = 0; tap < 9; ++tap) std::copy_n(&taps[tap * count], count, packed + tap * weight_stride_);
  }

  // Undoes the transform for one tap, so that the plain weights need not be stored too.
  std::span<const simd::Term> terms_of_tap(const float* packed, Index tap, std::array<simd::Term, 4>& room) const {
    if (!is_transformed(packed)) return {&(room[0] = {packed + tap * weight_stride_, 1}), 1};
    struct Factor {
      Index position;
      float value;
    };
    using Line = std::array<Factor, 2>;
    constexpr std::array<Line, 3> of_2 = {{{{{0, 1}}}, {{{1, 1}, {2, -1}}}, {{{3, 1}}}}};
    constexpr std::array<Line, 3> of_4 = {{{{{0, 4}}}, {{{1, -3}, {2, 3}}}, {{{5, 1}}}}};
    const std::array<Line, 3>& lines = conv_.side == 2 ? of_2 : of_4;
    std::size_t count = 0;
    for (const Factor& down : lines[tap / 3]) {
      for (const Factor& across : lines[tap % 3]) {
        const Index position = down.position * (conv_.side + 2) + across.position;
        const float factor = down.value * across.value;
        if (factor != 0) room[count++] = {packed + position * weight_stride_, factor};
      }
    }
    return std::span(room).first(count);
  }

  // The channels of one part that a slice reads.
  struct Source {
    const float* first;
    Index pixel_stride;
    Index channels;
    Index place;  // In a row of the scratch.
  };

  Source source_of(Addresses addresses, const Part& part, Range channels) const {
    return {part.pixel(addresses, 0) + channels.begin, part.channels, std::min(part.channels, channels.size()),
            part.first_channel};
  }

  const float* pixel_at(const Source& source, const Corner& at, const float* zeros) const {
    const bool inside = at.y >= 0 && at.y < conv_.height && at.x >= 0 && at.x < conv_.width;
    return inside ? source.first + ((at.image * conv_.height + at.y) * conv_.width + at.x) * source.pixel_stride
                  : zeros;
  }

  // Transforms a tile, and tells whether it is even enough for that.
  bool read_tile(Addresses addresses, Index tile, Range channels, const float* zeros, float* to) const {
    const Corner corner = corner_of(tile);
    const Index top = corner.y - conv_.pad_top;
    const Index left = corner.x - conv_.pad_left;
    const Index side = conv_.side + 2;
    float energy = 0;
    float least_energy = 0;
    for (const Part& part : parts_) {
      const Source source = source_of(addresses, part, channels);
      std::array<const float*, most_positions> pixels;
      const float** pixel = pixels.data();
      const bool is_inside = top >= 0 && left >= 0 && top + side <= conv_.height && left + side <= conv_.width;
      for (Index y = top; y < top + side; ++y) {
        const float* const first = pixel_at(source, {corner.image, y, left}, zeros);
        for (Index x = 0; is_inside && x < side; ++x) *pixel++ = first + x * source.pixel_stride;
        for (Index x = 0; !is_inside && x < side; ++x) *pixel++ = pixel_at(source, {corner.image, y, left + x}, zeros);
      }
      energy += transforms_.transform_input(pixels.data(), source.channels, to + source.place, input_stride_);

      const auto nearest = [&](Index y, Index x) {
        return is_inside ? pixels[y * side + x]
                         : pixel_at(source,
                                    {corner.image, std::clamp<Index>(top + y, 0, conv_.height - 1),
                                     std::clamp<Index>(left + x, 0, conv_.width - 1)},
                                    zeros);
      };

      // Each group is judged by itself. One pixel of so few channels is often nearly zero, but every window also holds
      // one of four blocks of 2 x 2.
      if (conv_.groups > 1) {
        std::array<const float*, 16> blocks;
        for (Index i = 0; i < 16; ++i)
          blocks[i] = nearest(1 + i / 2 % 2 * (conv_.side - 2) + i / 8, 1 + i % 2 * (conv_.side - 2) + i / 4 % 2);
        return std::isfinite(energy) && routines_.are_groups_even({pixels.data(), pixel}, blocks, source.channels,
                                                                  conv_.depth(), most_energy_ratio);
      }
      // Every window holds one of the tile's four middle pixels or, where that is padding, the nearest in the image.
      std::array<const float*, 4> middle;
      for (Index i = 0; i < 4; ++i) middle[i] = nearest(conv_.side / 2 + i / 2, conv_.side / 2 + i % 2);
      least_energy += routines_.least_energy(middle, source.channels);
    }
    return std::isfinite(energy) && energy <= most_energy_ratio * least_energy;
  }

  // Calls visit(row, pixel, its offset in the output) for the outputs of these tiles, and returns how many there are.
  template <class Visit>
  Index for_each_output(std::span<const Index> tiles, const Visit& visit) const {
    Index row = 0;
    for (const Index tile : tiles) {
      const auto [image, top, left] = corner_of(tile);
      for (Index y = top; y < std::min(top + conv_.side, conv_.output_height); ++y) {
        for (Index x = left; x < std::min(left + conv_.side, conv_.output_width); ++x) {
          visit(row++, Corner{image, y, x},
                ((image * conv_.output_height + y) * conv_.output_width + x) * conv_.filters);
        }
      }
    }
    return row;
  }

  // One product for each tap, whose rows are the tiles' outputs.
  void convolve_directly(Addresses addresses, std::span<const Index> tiles, const Slice& slice,
                         const Scratch& scratch) const {
    const Index count = slice.columns.size();
    const auto sums_of = [&](Index row) { return scratch.sums + row * slice_filters_ + slice.columns.begin; };
    const Index rows =
        for_each_output(tiles, [&](Index row, const Corner&, Index) { std::fill_n(sums_of(row), count, 0.0F); });
    for (Index tap = 0; tap < 9; ++tap) {
      for_each_output(tiles, [&](Index row, const Corner& pixel, Index /*offset*/) {
        const Corner under{pixel.image, pixel.y - conv_.pad_top + tap / 3, pixel.x - conv_.pad_left + tap % 3};
        for (const Part& part : parts_) {
          const Source source = source_of(addresses, part, slice.channels);
          std::copy_n(pixel_at(source, under, scratch.zeros), source.channels,
                      scratch.inputs + row * slice_channels_ + source.place);
        }
      });
      std::array<simd::Term, 4> room{};
      const std::span terms = terms_of_tap(floats_at(addresses, weights_), tap, room);
      for (Index column = slice.columns.begin; column < slice.columns.end; column += routines_.panel) {
        routines_.combine_panel(terms, conv_.depth(), conv_.filters, slice.first_filter + column, scratch.panel);
        add_panel(scratch, rows, {column, std::min(column + routines_.panel, slice.columns.end)});
      }
    }
    for_each_output(tiles, [&](Index row, const Corner& /*pixel*/, Index offset) {
      routines_.finish(finish_at(addresses, offset, 0, slice), sums_of(row), 0,
                       output_of(addresses) + offset + slice.filter(), 0, 1, count);
    });
  }

  simd::GroupedProduct grouped_product(const float* a, const float* b, float* c, Index rows, Range columns) const {
    return {
        a,          slice_channels_, b, c, slice_filters_, rows, conv_.depth(), conv_.group_filters(), columns.begin,
        columns.end};
  }

  // Adds the scratch's inputs times its panel to its sums.
  void add_panel(const Scratch& scratch, Index rows, Range columns) const {
    if (conv_.groups > 1) {
      simd::GroupedProduct product = grouped_product(scratch.inputs, scratch.panel, scratch.sums, rows, columns);
      product.adds = true;
      return routines_.multiply_groups(product);
    }
    routines_.multiply({.a = simd::one_strip(scratch.inputs, conv_.channels, conv_.channels),
                        .b = scratch.panel,
                        .c = scratch.sums + columns.begin,
                        .c_stride = conv_.filters,
                        .rows = rows,
                        .columns = columns.size(),
                        .finish = {.residual = scratch.sums + columns.begin, .residual_stride = conv_.filters}});
  }

  void multiply(const float* weights, const Scratch& scratch, Index tiles, const Slice& slice) const {
    weights += slice.first_filter * conv_.depth();
    for (Index position = 0; position < conv_.positions(); ++position) {
      const float* const a = scratch.inputs + position * input_stride_;
      const float* const b = weights + position * weight_stride_;
      const float* const next_b = weights + (position + 1) % conv_.positions() * weight_stride_;
      float* const c = scratch.sums + position * sum_stride_;
      if (conv_.groups > 1) {
        simd::GroupedProduct product = grouped_product(a, b, c, tiles, slice.columns);
        product.next_b = next_b;
        routines_.multiply_groups(product);
      } else {
        routines_.multiply({.a = simd::one_strip(a, conv_.channels, conv_.channels),
                            .b = b,
                            .c = c,
                            .c_stride = conv_.filters,
                            .rows = tiles,
                            .columns = conv_.filters,
                            .first_column = slice.columns.begin,
                            .end_column = slice.columns.end,
                            .next_b = next_b});
      }
    }
  }

  // For a slice of the pixel that starts `offset` elements into the output.
  simd::Finish finish_at(Addresses addresses, Index offset, Index row_stride, const Slice& slice) const {
    simd::Finish finish = tail_.at(addresses, offset + slice.filter(), row_stride);
    if (finish.bias != nullptr) finish.bias += slice.filter();
    return finish;
  }

  void write_tile(Addresses addresses, Index tile, const float* sums, const Slice& slice) const {
    const auto [image, y, x] = corner_of(tile);
    const Index row_stride = conv_.output_width * conv_.filters;
    const Index offset = (image * conv_.output_height + y) * row_stride + x * conv_.filters;
    transforms_.transform_output(
        sums + slice.columns.begin, sum_stride_, slice.columns.size(),
        {output_of(addresses) + offset + slice.filter(), row_stride, conv_.filters,
         std::min(conv_.side, conv_.output_height - y), std::min(conv_.side, conv_.output_width - x)},
        finish_at(addresses, offset, row_stride, slice));
  }

  Winograd conv_;
  const simd::Routines& routines_;
  const simd::WinogradRoutines& transforms_;
  Index unit_;  // The filters are shared out in multiples of this.
  Grid grid_;
  Index slice_filters_;  // At most.
  Index slice_channels_;
  Index weight_stride_;
  Index block_ = 0;  // The tiles that are transformed at once.
  Index input_stride_ = 0;
  Index sum_stride_ = 0;
  std::vector<Part> parts_;  // Of the input. With groups, there is one.
  Slot weights_ = no_slot;
  EpilogueOperands tail_;
};

}  // namespace

bool gains_from_winograd(const Call& conv, const Tuning& tuning) {
  return tuning.expands_weights && as_winograd({conv}, tuning);
}

bool fuses_winograd(const Group& group, const Tuning& tuning) {
  return group.front().is("Concat") && choose_winograd(group, tuning);
}

std::optional<KernelChoice> choose_winograd(const Group& group, const Tuning& tuning) {
  const std::optional<ConcatInput> joined = tuning.expands_weights ? split_concat(group) : std::nullopt;
  const std::optional<Winograd> conv = joined ? as_winograd(joined->rest, tuning) : std::nullopt;
  const std::optional<Epilogue> epilogue = conv ? own_epilogue(joined->rest) : std::nullopt;
  const auto is_narrow = [&](const Operand& part) { return part.shape()[1] < tuning.routines->lanes; };
  if (!epilogue || std::ranges::any_of(joined->parts, is_narrow) || (conv->groups > 1 && joined->parts.size() > 1))
    return std::nullopt;
  const Call& call = joined->rest.front();
  KernelChoice choice{.name = concat("tiled:winograd", conv->side),
                      .outputs = {channels_last(call.outputs[0].shape())}};
  const WinogradKernel kernel(choice, *joined, *epilogue, *conv, tuning);
  Winograd direct = *conv;
  direct.side = 0;
  direct.has_zeros = false;
  choice.slowdown = cost_of(*conv, tuning) / cost_of(direct, tuning);
  choice.kernel = stateless(kernel);
  return choice;
}

}  // namespace tandem::cpu::tiled
