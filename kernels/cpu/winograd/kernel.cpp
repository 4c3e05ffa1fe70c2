// 3 x 3 convolutions with fewer multiplications: tiles of the image and the weights are transformed so that the
// convolution becomes one matrix product for each position in a tile. Tiles that fail the test of guard.h
// are computed directly.

#include <array>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "kernels/cpu/tiled/concat_input.h"
#include "kernels/cpu/tiled/tiled.h"
#include "kernels/cpu/winograd/guard.h"
#include "kernels/cpu/winograd/weights.h"

namespace tandem::cpu::tiled {
namespace {

constexpr Index most_positions = 36;
constexpr Index least_tiles = 12;              // For each pass over the weights.
constexpr Index least_slice_filters = 64;      // Of a grouped convolution.
constexpr Index tile_block_floats = 96 << 10;  // Transformed tiles that stay in the second-level cache.

class WinogradKernel {
 public:
  WinogradKernel(KernelChoice& choice, const ConcatInput& joined, const Epilogue& epilogue, const Winograd& conv,
                 const Tuning& tuning)
      : conv_(conv),
        routines_(*tuning.routines),
        weights_(conv, routines_),
        unit_(conv.groups == 1 ? routines_.panel : std::lcm(conv.group_filters(), routines_.panel)),
        grid_(conv.tiles(), 2 * least_tiles, conv.filters - leftover(), unit_, tuning.threads),
        slice_filters_(conv.groups == 1 ? conv.filters : std::min(conv.filters, round_up(least_slice_filters, unit_))),
        slice_channels_(slice_filters_ / conv.group_filters() * conv.depth()) {
    // Large weights are worth passing less often, even if the tiles then leave the cache.
    const Index fitting = tile_block_floats / (conv.positions() * (slice_channels_ + slice_filters_));
    const Index wanted =
        std::max(fitting, std::clamp(std::min(conv.depth(), conv.group_filters()) / 4, least_tiles, 6 * least_tiles));
    const Index share = grid_.rows(grid_.parts() - 1).size() + 1;
    block_ = round_up(divide_up(share, std::max<Index>(1, share / wanted)), 6);
    input_stride_ = staggered(block_ * slice_channels_);
    sum_stride_ = staggered(block_ * slice_filters_);
    workspaces_ = ThreadWorkspaces(choice, scratch_offsets().back(), grid_.parts(), tuning);
    parts_ = read_parts(choice, joined.parts);
    packed_ = add_weights(
        choice, joined.rest.front().inputs[1], epilogue.affine,
        concat(routines_.instruction_set, " Winograd ", conv.side), weights_.count(),
        [weights = weights_](const float* from, const float* scales, float* to) { weights.pack(from, scales, to); });
    // A last vector that steps back would add the residual twice.
    tail_ = EpilogueOperands(choice, epilogue, choice.outputs[0], conv.filters % routines_.lanes == 0);
  }

  void operator()(Addresses addresses) const {
    const auto blocks = static_cast<int>(divide_up(divide_up(conv_.tiles(), grid_.row_parts()), block_));
    in_parallel_pieces_on(grid_.parts(), blocks, [&](int thread, int part, int block) {
      const Scratch scratch = scratch_at(workspaces_.of(addresses, thread));
      Range filters = grid_.columns(part);
      if (filters.end + leftover() == conv_.filters) filters.end = conv_.filters;
      const Range share = grid_.rows(part).share(block, blocks, 6);
      if (share.size() == 0) return;
      const Block tiles = list_tiles(share, scratch.tiles);
      std::fill_n(scratch.zeros, slice_channels_, 0.0F);
      for (Index filter = filters.begin; filter < filters.end; filter += slice_filters_)
        convolve(addresses, tiles, slice_of({filter, std::min(filter + slice_filters_, filters.end)}), scratch);
    });
  }

 private:
  // Filters that are too few to transform by themselves go with the unit before them.
  Index leftover() const { return conv_.filters % unit_ < routines_.lanes ? conv_.filters % unit_ : 0; }

  struct Corner {
    Index image, y, x;

    bool operator==(const Corner&) const = default;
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

  Index height_of(const Corner& tile) const { return conv_.side_for(conv_.output_height - tile.y); }
  Index width_of(const Corner& tile) const { return conv_.side_for(conv_.output_width - tile.x); }

  const simd::WinogradRoutines& transforms_for(const Corner& tile) const {
    return routines_.winograd[height_of(tile) / 4][width_of(tile) / 4];
  }

  // Some tiles, in an order that keeps together those which use a position: the tall and narrow, the tall and wide,
  // the short and wide, and the rest.
  struct Block {
    std::span<const Corner> tiles;
    std::array<Index, 4> ends;

    // The tiles that use the position in this row and column.
    Range users_of(Index y, Index x) const {
      return {x < 4 ? 0 : ends[0], y >= 4 ? ends[1] : x >= 4 ? ends[2] : ends[3]};
    }
  };

  Block list_tiles(Range tiles, Corner* room) const {
    const auto for_each_tile = [&](const auto& visit) {
      const Index within = tiles.begin % conv_.tiles_per_image();
      Corner at{tiles.begin / conv_.tiles_per_image(), within / conv_.tiles_across() * conv_.side,
                within % conv_.tiles_across() * conv_.side};
      for (Index left = tiles.size(); left > 0; --left) {
        visit(at, height_of(at) == 4 ? (width_of(at) == 4 ? 1 : 0) : (width_of(at) == 4 ? 2 : 3));
        at.x += conv_.side;
        if (at.x >= conv_.output_width) at = {at.image, at.y + conv_.side, 0};
        if (at.y >= conv_.output_height) at = {at.image + 1, 0, 0};
      }
    };
    std::array<Index, 4> next{};
    for_each_tile([&](const Corner& /*tile*/, int kind) { ++next[kind]; });
    std::exclusive_scan(next.begin(), next.end(), next.begin(), Index{0});
    for_each_tile([&](const Corner& tile, int kind) { room[next[kind]++] = tile; });
    return {{room, room + tiles.size()}, next};
  }

  // One thread's workspace.
  struct Scratch {
    float* zeros;
    float* inputs;
    float* sums;
    float* panel;
    float* squares;
    Corner* tiles;
    Corner* uneven;
  };

  // Where each part but the first starts, and where the last ends.
  std::array<Index, 7> scratch_offsets() const {
    const Index list = in_lines(block_ * Index{sizeof(Corner) / sizeof(float)});
    std::array offsets{in_lines(slice_channels_),
                       conv_.positions() * input_stride_,
                       conv_.positions() * sum_stride_,
                       in_lines(conv_.depth() * routines_.panel),
                       in_lines(slice_channels_),
                       list,
                       list};
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    return offsets;
  }

  Scratch scratch_at(float* first) const {
    const std::array at = scratch_offsets();
    return {first,
            first + at[0],
            first + at[1],
            first + at[2],
            first + at[3],
            reinterpret_cast<Corner*>(first + at[4]),
            reinterpret_cast<Corner*>(first + at[5])};
  }

  void convolve(Addresses addresses, const Block& block, const Slice& slice, const Scratch& scratch) const {
    const float* const packed = floats_at(addresses, packed_);
    if (!weights_.is_transformed(packed)) return convolve_directly(addresses, block.tiles, slice, scratch);
    Corner* uneven = scratch.uneven;
    float* row = scratch.inputs;
    for (const Corner& tile : block.tiles) {
      if (!read_tile(addresses, tile, slice.channels, scratch, row)) *uneven++ = tile;
      row += slice_channels_;
    }
    const std::span<const Corner> direct(scratch.uneven, uneven);
    if (direct.size() < block.tiles.size()) multiply(packed, scratch, block, slice);
    auto skipped = direct.begin();
    row = scratch.sums;
    for (const Corner& tile : block.tiles) {
      if (skipped != direct.end() && *skipped == tile) {
        ++skipped;
      } else {
        write_tile(addresses, tile, row, slice);
      }
      row += slice_filters_;
    }
    if (!direct.empty()) convolve_directly(addresses, direct, slice, scratch);
  }

  // The channels of one part that a slice reads.
  struct Source {
    const float* first;
    Index pixel_stride;
    Index channels;
    Index place;  // In a row of the scratch.
  };

  Source source_of(Addresses addresses, const Part& part, Range channels) const {
    return {part.pixel(addresses, 0) + channels.begin, part.stride, std::min(part.channels, channels.size()),
            part.first_channel};
  }

  const float* pixel_at(const Source& source, const Corner& at, const float* zeros) const {
    const bool inside = at.y >= 0 && at.y < conv_.height && at.x >= 0 && at.x < conv_.width;
    return inside ? source.first + ((at.image * conv_.height + at.y) * conv_.width + at.x) * source.pixel_stride
                  : zeros;
  }

  // Along an axis, the fewest taps inside the image of any window in a tile of `count` pixels.
  static Index least_taps(Index first, Index count, Index size) {
    const auto inside = [=](Index start) { return std::min(start + 3, size) - std::max<Index>(start, 0); };
    return std::max<Index>(0, std::min(inside(first), inside(first + count - 3)));
  }

  // Transforms a tile, and tells whether it is even enough for that.
  bool read_tile(Addresses addresses, const Corner& corner, Range channels, const Scratch& scratch, float* to) const {
    const float* const packed = floats_at(addresses, packed_);
    const Index top = corner.y - conv_.pad_top;
    const Index left = corner.x - conv_.pad_left;
    const Index rows = height_of(corner) + 2;
    const Index columns = width_of(corner) + 2;
    const bool is_inside = top >= 0 && left >= 0 && top + rows <= conv_.height && left + columns <= conv_.width;
    float margin = 0;
    for (const Part& part : parts_) {
      const Source source = source_of(addresses, part, channels);
      std::array<const float*, most_positions> pixels;
      const float** pixel = pixels.data();
      for (Index y = top; y < top + rows; ++y) {
        const float* const first = pixel_at(source, {corner.image, y, left}, scratch.zeros);
        for (Index x = 0; x < columns; ++x) {
          *pixel++ = is_inside ? first + x * source.pixel_stride
                               : pixel_at(source, {corner.image, y, left + x}, scratch.zeros);
        }
      }
      transforms_for(corner).transform_input(pixels.data(), source.channels,
                                             {to + source.place, input_stride_, conv_.side + 2}, scratch.squares);

      std::array<const float*, most_positions> samples;
      Index count = 0;
      // Where a pixel is padding, each window that holds it also holds the nearest in the image.
      const auto sample = [&](Index y, Index x) {
        samples[count++] = pixels[(std::clamp<Index>(top + y, 0, conv_.height - 1) - top) * columns +
                                  std::clamp<Index>(left + x, 0, conv_.width - 1) - left];
      };
      Index pooled = 1;
      Index spared = 0;
      if (const Index holes = weights_.most_holes(packed); holes > 0) {
        // An output may then depend on weak pixels alone, wherever there are as many as it has other taps.
        spared = std::max<Index>(
            0, least_taps(top, rows, conv_.height) * least_taps(left, columns, conv_.width) - holes - 1);
        for (Index y = 0; y < rows; ++y) {
          for (Index x = 0; x < columns; ++x) sample(y, x);
        }
      } else if (conv_.groups > 1) {
        // One pixel of a group's few channels is often nearly zero, but every window holds one of four blocks of 2 x 2.
        pooled = 4;
        for (Index i = 0; i < 16; ++i)
          sample(1 + i / 2 % 2 * (rows - 4) + i / 8, 1 + i % 2 * (columns - 4) + i / 4 % 2);
      } else {
        // Every window holds one of the four middle pixels.
        for (Index i = 0; i < 4; ++i) sample(rows / 2 - 1 + i / 2, columns / 2 - 1 + i % 2);
      }
      margin += routines_.energy_margin({.squares = scratch.squares,
                                         .samples = std::span(samples).first(count),
                                         .pooled = pooled,
                                         .spared = spared,
                                         .importances = weights_.importances(packed) + channels.begin + source.place,
                                         .channels = source.channels,
                                         .depth = std::min(source.channels, conv_.depth()),
                                         .most_ratio = most_energy_ratio});
    }
    return margin >= 0;
  }

  // Calls visit(row, pixel, its offset in the output) for the outputs of these tiles, and returns how many there are.
  template <class Visit>
  Index for_each_output(std::span<const Corner> tiles, const Visit& visit) const {
    Index row = 0;
    for (const auto& [image, top, left] : tiles) {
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
  void convolve_directly(Addresses addresses, std::span<const Corner> tiles, const Slice& slice,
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
      const std::span terms = weights_.terms_of_tap(floats_at(addresses, packed_), tap, room);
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

  void multiply(const float* packed, const Scratch& scratch, const Block& block, const Slice& slice) const {
    const float* const weights = packed + slice.first_filter * conv_.depth();
    for (Index position = 0, y = 0, x = 0; position < conv_.positions(); ++position) {
      const Range rows = block.users_of(y, x);
      if (++x == conv_.side + 2) x = 0, ++y;
      if (rows.size() == 0) continue;
      const float* const a = scratch.inputs + position * input_stride_ + rows.begin * slice_channels_;
      const float* const b = weights_.matrix(weights, position);
      const float* const next_b = weights_.matrix(weights, y < conv_.side + 2 ? position + 1 : 0);
      float* const c = scratch.sums + position * sum_stride_ + rows.begin * slice_filters_;
      if (conv_.groups > 1) {
        simd::GroupedProduct product = grouped_product(a, b, c, rows.size(), slice.columns);
        product.next_b = next_b;
        routines_.multiply_groups(product);
      } else {
        routines_.multiply({.a = simd::one_strip(a, conv_.channels, conv_.channels),
                            .b = b,
                            .c = c,
                            .c_stride = conv_.filters,
                            .rows = rows.size(),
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

  void write_tile(Addresses addresses, const Corner& tile, float* sums, const Slice& slice) const {
    const auto [image, y, x] = tile;
    const Index row_stride = conv_.output_width * conv_.filters;
    const Index offset = (image * conv_.output_height + y) * row_stride + x * conv_.filters;
    transforms_for(tile).transform_output(
        {sums + slice.columns.begin, sum_stride_, conv_.side + 2}, slice.columns.size(),
        {output_of(addresses) + offset + slice.filter(), row_stride, conv_.filters,
         std::min(conv_.side, conv_.output_height - y), std::min(conv_.side, conv_.output_width - x)},
        finish_at(addresses, offset, row_stride, slice));
  }

  Winograd conv_;
  const simd::Routines& routines_;
  WinogradWeights weights_;
  Index unit_;  // The filters are shared out in multiples of this.
  Grid grid_;
  Index slice_filters_;  // At most.
  Index slice_channels_;
  Index block_ = 0;  // The tiles that are transformed at once.
  Index input_stride_ = 0;
  Index sum_stride_ = 0;
  std::vector<Part> parts_;  // Of the input. With groups, there is one.
  Slot packed_ = no_slot;
  EpilogueOperands tail_;
  ThreadWorkspaces workspaces_;
};

}  // namespace

bool fuses_winograd(const Group& group, const Tuning& tuning) {
  return group.front().is("Concat") && choose_winograd(group, tuning);
}

std::optional<KernelChoice> choose_winograd(const Group& group, const Tuning& tuning) {
  const std::optional<ConcatInput> joined = split_concat(group);
  const std::optional<Winograd> conv = joined ? as_winograd(joined->rest.front(), tuning) : std::nullopt;
  const std::optional<Epilogue> epilogue = conv ? own_epilogue(joined->rest) : std::nullopt;
  const auto is_narrow = [&](const Operand& part) { return part.shape()[1] < tuning.routines->lanes; };
  if (!epilogue || std::ranges::any_of(joined->parts, is_narrow) || (conv->groups > 1 && joined->parts.size() > 1))
    return std::nullopt;
  const Call& call = joined->rest.front();
  KernelChoice choice{.name = concat("tiled:winograd", conv->side),
                      .outputs = {channels_last(call.outputs[0].shape())}};
  const WinogradKernel kernel(choice, *joined, *epilogue, *conv, tuning);
  choice.slowdown = slowdown_of(*conv, tuning);
  choice.kernel = stateless(kernel);
  return choice;
}

}  // namespace tandem::cpu::tiled
