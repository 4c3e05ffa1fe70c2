#include <bit>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "kernels/cpu/loops/loops.h"
#include "kernels/cpu/loops/vectorized.h"

namespace tandem::portable {
namespace {

// A transposition goes by tiles that stay in the first-level cache; a plain copy by pieces worth a call.
constexpr Index tile_side = 32;
constexpr Index piece_elements = 1 << 14;

// One of the two axes that a Move is tiled along.
struct Side {
  Index size = 1;
  Index to_stride = 0;
  Index from_stride = 0;
  Index tile = 1;

  Index tiles() const { return (size + tile - 1) / tile; }
};

// Takes an axis out of both walks.
Side take_axis(Walk& to, Walk& from, int axis) {
  const Side side{to.sizes[axis].value, to.strides[axis], from.strides[axis]};
  for (Walk* walk : {&to, &from}) {
    std::copy(walk->sizes + axis + 1, walk->sizes + walk->rank, walk->sizes + axis);
    std::copy(walk->strides + axis + 1, walk->strides + walk->rank, walk->strides + axis);
    walk->sizes[walk->rank - 1] = {};
    walk->strides[walk->rank - 1] = 0;
    walk->rank = std::max(walk->rank - 1, 1);
  }
  return side;
}

int closest_axis(const Walk& walk) {
  const auto closer = [](Index a, Index b) { return std::abs(a) < std::abs(b); };
  return static_cast<int>(std::min_element(walk.strides, walk.strides + walk.rank, closer) - walk.strides);
}

// Every architecture's baseline has vectors of this many bytes.
constexpr std::size_t shuffled_bytes = 16;

// Transposes one or two squares, one below the other, whose rows each fill `shuffled_bytes`. It interleaves the upper
// and lower halves of each again and again.
template <class Bits, std::size_t... row, std::size_t... lane>
void transpose_squares(Bits* to, Index to_stride, const Bits* from, Index from_stride, std::index_sequence<row...>,
                       std::index_sequence<lane...>) {
  constexpr Index side = sizeof...(row);
  constexpr Index lanes = sizeof...(lane);
  using Row [[gnu::vector_size(shuffled_bytes)]] = Bits;
  using Vector [[gnu::vector_size(lanes * sizeof(Bits))]] = Bits;
  Row upper[side];
  Row lower[side];
  (std::memcpy(&upper[row], from + Index{row} * from_stride, shuffled_bytes), ...);
  (std::memcpy(&lower[row], from + (Index{row} + lanes - side) * from_stride, shuffled_bytes), ...);
  Vector rows[side];
#pragma GCC unroll 16
  for (Index i = 0; i < side; ++i) rows[i] = __builtin_shufflevector(upper[i], lower[i], lane...);
#pragma GCC unroll 4
  for (Index done = 1; done < side; done *= 2) {
    const Vector old[] = {rows[row]...};
#pragma GCC unroll 8
    for (Index i = 0; i < side / 2; ++i) {
      const Vector& a = old[i];
      const Vector& b = old[i + side / 2];
      rows[2 * i] = __builtin_shufflevector(a, b, (lane / side * side + lane % side / 2 + lane % 2 * lanes)...);
      rows[2 * i + 1] =
          __builtin_shufflevector(a, b, (lane / side * side + (side + lane % side) / 2 + lane % 2 * lanes)...);
    }
  }
  (std::memcpy(to + Index{row} * to_stride, &rows[row], sizeof(Vector)), ...);
}

// The last squares overlap those before them.
template <Index squares, class Bits>
void transpose_tile(Bits* to, Index to_stride, const Bits* from, Index from_stride, Index rows, Index columns) {
  constexpr Index side = shuffled_bytes / sizeof(Bits);
  for (Index next_row = 0; next_row < rows; next_row += side) {
    for (Index next_column = 0; next_column < columns; next_column += squares * side) {
      const Index row = std::min(next_row, rows - side);
      const Index column = std::min(next_column, columns - squares * side);
      transpose_squares(to + row * to_stride + column, to_stride, from + row + column * from_stride, from_stride,
                        std::make_index_sequence<side>(), std::make_index_sequence<squares * side>());
    }
  }
}

template <class Bits>
void move_tile(Bits* to, const Bits* from, const Side& outer, Index rows, const Side& inner, Index columns) {
  constexpr Index side = shuffled_bytes / sizeof(Bits);
  if (rows == 2 && outer.from_stride == 0 && outer.to_stride == 1 && inner.from_stride == 1 && inner.to_stride == 2) {
    return for_each_lane(columns, [=](Index i) { to[2 * i] = to[2 * i + 1] = from[i]; });  // As an upsampling does.
  }
  if (inner.to_stride != 1 || outer.from_stride != 1 || std::min(rows, columns) < side) {
    for (Index row = 0; row < rows; ++row) {
      copy_run(to + row * outer.to_stride, inner.to_stride, from + row * outer.from_stride, inner.from_stride, columns);
    }
    return;
  }
#ifdef TANDEM_AVX2
  if (has_avx2 && columns >= 2 * side) {
    return with_avx2([=] { transpose_tile<2>(to, outer.to_stride, from, inner.from_stride, rows, columns); });
  }
#endif
  transpose_tile<1>(to, outer.to_stride, from, inner.from_stride, rows, columns);
}

template <class Bits>
void move_tiles(const Move& move, Index count, int threads) {
  Walk to = move.to;
  Walk from = move.from;
  Side inner = take_axis(to, from, 0);
  const bool plain = inner.to_stride == 1 && (inner.from_stride == 1 || inner.from_stride == 0);
  const int closest = closest_axis(from);
  // Whole runs need no neighbours, and a tile of few is not worth its arithmetic.
  const bool has_few_rows = plain && from.sizes[closest].value < tile_side / 4 && closest + 1 < from.rank;
  Side outer = take_axis(to, from, has_few_rows ? closest + 1 : closest);
  const Index area = plain ? piece_elements : tile_side * tile_side;
  inner.tile = std::min(inner.size, plain ? area : std::max(tile_side, area / outer.size));
  outer.tile = std::min(outer.size, area / inner.tile);
  if (inner.tile < std::min(outer.tile, tile_side / 4)) std::swap(inner, outer);  // Short runs are slow.

  const Index planes = count / (inner.size * outer.size);
  share_out(planes * outer.tiles() * inner.tiles(), threads, [&](Index begin, Index end) {
    for (Index tile = begin; tile < end; ++tile) {
      const Index column = tile % inner.tiles() * inner.tile;
      const Index first_row = tile / inner.tiles() % outer.tiles() * outer.tile;
      const Index plane = tile / inner.tiles() / outer.tiles();
      Bits* target = move.arrays[Move::output].as<Bits>() + to(plane) + column * inner.to_stride;
      const Bits* source = move.arrays[Move::input].as<Bits>() + from(plane) + column * inner.from_stride;
      move_tile(target + first_row * outer.to_stride, source + first_row * outer.from_stride, outer,
                std::min(outer.tile, outer.size - first_row), inner, std::min(inner.tile, inner.size - column));
    }
  });
}

// The same move with the elements of each short run joined into one, if they can be.
std::optional<Move> with_joined_runs(Move move) {
  const Index run = move.to.sizes[0].value;
  const Index bytes = run * move.arrays[Move::output].element_bytes;
  if (run == 1 || bytes > 8 || !std::has_single_bit(static_cast<std::size_t>(bytes))) return std::nullopt;
  if (move.to.strides[0] != 1 || move.from.strides[0] != 1) return std::nullopt;
  take_axis(move.to, move.from, 0);
  for (Walk* walk : {&move.to, &move.from}) {
    for (Index& stride : walk->strides) {
      if (stride % run != 0) return std::nullopt;
      stride /= run;
    }
  }
  for (Array* array : {&move.arrays[Move::output], &move.arrays[Move::input]}) {
    if (reinterpret_cast<std::uintptr_t>(array->data) % bytes != 0) return std::nullopt;
    array->element_bytes = static_cast<std::uint8_t>(bytes);
  }
  return move;
}

}  // namespace

void run_on_host(const Move& move, Index count, int threads) {
  if (const std::optional<Move> joined = with_joined_runs(move)) {
    return run_on_host(*joined, count / move.to.sizes[0].value, threads);
  }
  with_element_bits(move.arrays[Move::output], [&]<class Bits>(Bits) { move_tiles<Bits>(move, count, threads); });
}

}  // namespace tandem::portable
