// Convolutions with about half the multiplications. A tile is four outputs, and the filter is cut into groups of four
// taps. So the group after meets the tile after, and all of them add up in one product for each position.
//
// With a dilation, each residue of the pixels is a line of its own. Tiles that fail the test of winograd/guard.h are
// computed directly.

#include <array>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "kernels/cpu/conv1d/conv1d.h"
#include "kernels/cpu/conv1d/line_transform.h"
#include "kernels/cpu/tiled/operands.h"
#include "kernels/cpu/tiled/window_axis.h"
#include "kernels/cpu/winograd/guard.h"

namespace tandem::cpu::tiled {
namespace {

constexpr Index tile_pixels = LineTransform::outputs;
constexpr Index block_tiles = 48;      // For each pass over the weights.
constexpr Index least_line_tiles = 4;  // With fewer, the products mostly wait for their weights.
constexpr Index most_line_taps = 64;
constexpr Index most_line_weights = 1 << 20;  // More would come from main memory, and there are twice as many to fetch.

// Packed weights: for each position a matrix of [groups * channels, filters], the importances, and a flag. The
// transform would turn an infinite weight into NaN, and let a pixel leak through a weight of 0. So such filters are
// stored with a tap of each group in place of each position.
struct LineWeights {
  const simd::Routines& routines;
  Index channels;
  Index filters;
  Index taps;

  Index group_taps() const { return std::min(taps, tile_pixels); }
  Index groups() const { return divide_up(taps, tile_pixels); }
  LineTransform transform() const { return {group_taps()}; }
  Index positions() const { return transform().positions(); }
  Index depth() const { return groups() * channels; }
  Index stride() const { return staggered(routines.packed_count(depth(), filters)); }
  Index importances() const { return positions() * stride(); }
  Index flag() const { return importances() + channels; }

  void pack(const float* from, const float* scales, float* to) const {
    bool transforms = true;
    std::fill_n(to + importances(), channels, 0.0F);
    for (Index filter = 0; filter < filters; ++filter) {
      std::vector<float> largest(channels);
      for (Index channel = 0; channel < channels; ++channel) {
        for (const float weight : std::span(from + (filter * channels + channel) * taps, taps)) {
          const float size = std::abs(weight * scales[filter]);
          transforms &= weight != 0 && size <= largest_transformed_weight;
          largest[channel] = std::max(largest[channel], size);
        }
      }
      raise_importances(largest, to + importances());
    }
    to[flag()] = transforms ? 1 : 0;
    std::vector<float> matrix(filters * depth());
    for (Index position = 0; position < positions(); ++position) {
      const std::array factors = transform().factors(position);
      for (Index row = 0; row < filters * groups(); ++row) {
        const Index first = row % groups() * tile_pixels;
        const Index count = std::min(group_taps(), taps - first);
        const float* group = from + row / groups() * channels * taps + first;
        for (Index channel = 0; channel < channels; ++channel, group += taps) {
          const double value = transforms         ? std::inner_product(group, group + count, factors.begin(), 0.0)
                               : position < count ? group[position]
                                                  : 0;
          matrix[row * channels + channel] = static_cast<float>(value * scales[row / groups()]);
        }
      }
      routines.pack({matrix.data(), depth(), filters, 1, depth()}, to + position * stride());
    }
  }

  // Undoes the transform for one tap of each group, so that the plain weights need not be stored too.
  std::span<const simd::Term> terms_of(const float* packed, Index tap, std::array<simd::Term, 3>& room) const {
    const auto term = [&](Index position, double factor) {
      return simd::Term{packed + position * stride(), static_cast<float>(factor)};
    };
    if (packed[flag()] == 0) return {&(room[0] = term(tap, 1)), 1};
    if (tap == 0) return {&(room[0] = term(0, transform().divisor(0))), 1};
    if (tap == group_taps() - 1) return {&(room[0] = term(LineTransform::at_infinity, 1)), 1};
    // The values at 1 and -1 give the sums of the odd and of the even taps.
    room = {term(1, transform().divisor(1) / 2), term(2, transform().divisor(2) / (tap == 1 ? -2 : 2)),
            tap == 1 ? term(LineTransform::at_infinity, -1) : term(0, -transform().divisor(0))};
    return std::span(room).first(group_taps() == tile_pixels ? 3 : 2);
  }
};

class Winograd1dKernel {
 public:
  Winograd1dKernel(KernelChoice& choice, const Call& call, const Epilogue& epilogue, const LineWeights& weights,
                   const Tuning& tuning)
      : weights_(weights),
        routines_(weights.routines),
        transforms_(weights.transform().routines_in(routines_)),
        slide_(window_axis_of(call, 0)),
        length_(call.outputs[0].shape()[2]),
        lines_(call.outputs[0].shape()[0] * slide_.dilation),
        tiles_(divide_up(length_, tile_pixels * slide_.dilation)),
        threads_(threads_for(static_cast<double>(call.outputs[0].type.count() * weights.depth()), tuning.threads,
                             tuning.threads)),
        blocks_(divide_up(tiles_, block_tiles)),
        input_stride_(staggered((block_tiles + weights.groups()) * weights.channels)),
        sum_stride_(staggered(block_tiles * weights.filters)) {
    // A thread keeps to one stretch of all the residues, since its neighbours in the network share the work out so.
    if (tiles_ >= 2 * least_line_tiles * threads_) blocks_ = round_up(blocks_, threads_);
    // Too few blocks to keep the threads evenly busy are cut by filters.
    if (lines_ * blocks_ < 4 * threads_ && lines_ * blocks_ % threads_ != 0)
      column_parts_ = std::clamp<Index>(weights.filters / routines_.panel / 2, 1, threads_);
    workspaces_ = ThreadWorkspaces(choice, scratch_offsets().back(), threads_, tuning);
    input_ = add_read(choice, call.inputs[0], channels_last(call.inputs[0].shape()));
    packed_ =
        add_weights(choice, call.inputs[1], epilogue.affine, concat(routines_.instruction_set, " Winograd in a line"),
                    weights.flag() + 1,
                    [weights](const float* from, const float* scales, float* to) { weights.pack(from, scales, to); });
    // A last vector that steps back would add the residual twice.
    tail_ = EpilogueOperands(choice, epilogue, choice.outputs[0], weights.filters % routines_.lanes == 0);
  }

  // The residues of a block follow each other, since they lie in the same part of memory.
  void operator()(Addresses addresses) const {
    const Index pieces = lines_ * blocks_ * column_parts_;
    in_parallel_pieces_on(
        threads_, static_cast<int>(divide_up(pieces, threads_)), [&](int thread, int part, int index) {
          const Range share = share_of(pieces, part, threads_);
          const Index piece = share.begin + index;
          if (piece >= share.end) return;
          const Index residue = piece / column_parts_ % slide_.dilation;
          const Index block = piece / column_parts_ / slide_.dilation;
          const Range tiles = share_of(tiles_, block % blocks_, blocks_);
          const Index first = tiles.begin * tile_pixels * slide_.dilation + residue;
          const Index outputs = std::min(tiles.size() * tile_pixels, divide_up(length_ - first, slide_.dilation));
          if (outputs <= 0) return;
          float* const own = workspaces_.of(addresses, thread);
          const std::array at = scratch_offsets();
          convolve({addresses, block / blocks_, first, outputs,
                    share_of(weights_.filters, piece % column_parts_, column_parts_, routines_.panel), own, own + at[0],
                    own + at[1], own + at[2]});
        });
  }

 private:
  // Some outputs of one line, and one thread's workspace.
  struct Block {
    Addresses addresses;
    Index image;
    Index first;
    Index outputs;
    Range filters;
    float* zeros;
    float* inputs;
    float* sums;
    float* panel;
  };

  // Where each part of a thread's workspace but the first starts, and where the last ends.
  std::array<Index, 4> scratch_offsets() const {
    std::array offsets{in_lines(weights_.channels), weights_.positions() * input_stride_,
                       weights_.positions() * sum_stride_, in_lines(weights_.depth() * routines_.panel)};
    std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
    return offsets;
  }

  const float* pixel_at(const Block& block, Index index) const {
    const Index place = slide_.place(block.first, index);
    return slide_.holds(place)
               ? floats_at(block.addresses, input_) + (block.image * slide_.size + place) * weights_.channels
               : block.zeros;
  }

  Index offset_of(const Block& block, Index output) const {
    return (block.image * length_ + block.first + output * slide_.dilation) * weights_.filters + block.filters.begin;
  }

  simd::Finish finish_at(const Block& block, Index output) const {
    simd::Finish finish = tail_.at(block.addresses, offset_of(block, output), 0);
    if (finish.bias != nullptr) finish.bias += block.filters.begin;
    return finish;
  }

  // Given the energy of each pixel from the tile's first on.
  bool is_even(const float* energies, Index outputs) const {
    const float whole =
        std::accumulate(energies, energies + (weights_.groups() - 1) * tile_pixels + weights_.positions(), 0.0F);
    // Every window holds the fourth pixel or, if it has only three taps, the third.
    const float common = std::min(energies[2], energies[3]);
    if (!std::isfinite(whole) || whole <= most_energy_ratio * common) return std::isfinite(whole);
    return std::ranges::all_of(std::span(energies, outputs), [&](const float& first) {
      return whole <= most_energy_ratio * std::accumulate(&first, &first + weights_.taps, 0.0F);
    });
  }

  void convolve(const Block& block) const {
    const float* const packed = floats_at(block.addresses, packed_);
    const Index tiles = divide_up(block.outputs, tile_pixels);
    std::fill_n(block.zeros, weights_.channels, 0.0F);
    std::array<float, block_tiles * tile_pixels + most_line_taps> energies;
    for (Index tile = 0; tile < tiles + weights_.groups(); ++tile) {
      std::array<const float*, LineTransform::points.size()> pixels;
      for (Index i = 0; i < std::ssize(pixels); ++i) pixels[i] = pixel_at(block, tile * tile_pixels + i);
      transforms_.transform_input(pixels.data(), weights_.channels, block.inputs + tile * weights_.channels,
                                  input_stride_, packed + weights_.importances(), &energies[tile * tile_pixels]);
    }
    const bool is_transformed = packed[weights_.flag()] != 0;
    for (Index position = 0; is_transformed && position < weights_.positions(); ++position) {
      routines_.multiply(
          {.a = simd::one_strip(block.inputs + position * input_stride_, weights_.channels, weights_.depth()),
           .b = packed + position * weights_.stride(),
           .c = block.sums + position * sum_stride_,
           .c_stride = weights_.filters,
           .rows = tiles,
           .columns = weights_.filters,
           .first_column = block.filters.begin,
           .end_column = block.filters.end,
           .next_b = packed + (position + 1) % weights_.positions() * weights_.stride()});
    }
    std::array<Index, block_tiles * tile_pixels> uneven;
    Index* uneven_end = uneven.data();
    for (Index tile = 0, output = 0; tile < tiles; ++tile, output += tile_pixels) {
      const Index outputs = std::min(tile_pixels, block.outputs - output);
      if (is_transformed && is_even(&energies[output], outputs)) {
        transforms_.transform_output(block.sums + tile * weights_.filters + block.filters.begin, sum_stride_,
                                     block.filters.size(), output_of(block.addresses) + offset_of(block, output),
                                     slide_.dilation * weights_.filters, outputs, finish_at(block, output));
      } else {
        for (Index i = 0; i < outputs; ++i) *uneven_end++ = output + i;
      }
    }
    const Index most_rows = weights_.positions() * input_stride_ / weights_.depth();
    for (const Index* next = uneven.data(); next != uneven_end;) {
      const std::span outputs(next, std::min<Index>(most_rows, uneven_end - next));
      convolve_directly(block, outputs);
      next += outputs.size();
    }
  }

  // One product for each tap of the groups.
  void convolve_directly(const Block& block, std::span<const Index> outputs) const {
    const Index rows = std::ssize(outputs);
    std::fill_n(block.sums, rows * weights_.filters, 0.0F);
    for (Index tap = 0; tap < weights_.group_taps(); ++tap) {
      float* gathered = block.inputs;
      for (const Index output : outputs) {
        for (Index own = tap; own < weights_.groups() * tile_pixels; own += tile_pixels)
          gathered = std::copy_n(own < weights_.taps ? pixel_at(block, output + own) : block.zeros, weights_.channels,
                                 gathered);
      }
      std::array<simd::Term, 3> room{};
      const std::span terms = weights_.terms_of(floats_at(block.addresses, packed_), tap, room);
      for (Index column = block.filters.begin; column < block.filters.end; column += routines_.panel) {
        routines_.combine_panel(terms, weights_.depth(), weights_.filters, column, block.panel);
        routines_.multiply({.a = simd::one_strip(block.inputs, weights_.depth(), weights_.depth()),
                            .b = block.panel,
                            .c = block.sums + column,
                            .c_stride = weights_.filters,
                            .rows = rows,
                            .columns = std::min(routines_.panel, block.filters.end - column),
                            .finish = {.residual = block.sums + column, .residual_stride = weights_.filters}});
      }
    }
    for (Index row = 0; row < rows; ++row) {
      routines_.finish(finish_at(block, outputs[row]), block.sums + row * weights_.filters + block.filters.begin, 0,
                       output_of(block.addresses) + offset_of(block, outputs[row]), 0, 1, block.filters.size());
    }
  }

  LineWeights weights_;
  const simd::Routines& routines_;
  simd::Winograd1dRoutines transforms_;
  WindowAxis slide_;
  Index length_;  // Of the output.
  Index lines_;
  Index tiles_;  // Of the longest line.
  int threads_;
  Index blocks_;  // Of each line.
  Index column_parts_ = 1;
  Index input_stride_;
  Index sum_stride_;
  Slot input_ = no_slot;
  Slot packed_ = no_slot;
  EpilogueOperands tail_;
  ThreadWorkspaces workspaces_;
};

}  // namespace

std::optional<KernelChoice> choose_winograd_1d(const Group& group, const Tuning& tuning) {
  const Call& call = group.front();
  if (!tuning.expands_weights || !call.is("Conv") || call.inputs[0].rank() != 3 || call.attrs.integer("group") != 1)
    return std::nullopt;
  const Shape& shape = call.inputs[1].shape();
  const LineWeights weights{*tuning.routines, shape[1], shape[0], shape[2]};
  const WindowAxis slide = window_axis_of(call, 0);
  if (slide.stride != 1 || weights.taps < 3 || weights.taps > most_line_taps ||
      std::min(weights.channels, weights.filters) < 2 * tuning.routines->lanes ||
      call.inputs[1].type.count() > most_line_weights ||
      call.outputs[0].shape()[2] < least_line_tiles * tile_pixels * slide.dilation) {
    return std::nullopt;
  }
  const std::optional<Epilogue> epilogue = own_epilogue(group);
  if (!epilogue) return std::nullopt;
  KernelChoice choice{.name = "tiled:winograd1d", .outputs = {channels_last(call.outputs[0].shape())}};
  choice.kernel = stateless(Winograd1dKernel(choice, call, *epilogue, weights, tuning));
  choice.slowdown =
      static_cast<double>(weights.positions() * weights.groups()) / static_cast<double>(tile_pixels * weights.taps);
  return choice;
}

}  // namespace tandem::cpu::tiled
