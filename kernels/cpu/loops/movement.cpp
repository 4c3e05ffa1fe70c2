#include <cstdlib>
#include <cstring>
#include <utility>

#include "kernels/cpu/portable_loops.h"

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

// Transposes a square whose rows each fill a vector, by interleaving its upper and lower halves again and again.
template <class Bits, std::size_t... lane>
void transpose_square(Bits* to, Index to_stride, const Bits* from, Index from_stride, std::index_sequence<lane...>) {
  using Vector [[gnu::vector_size(shuffled_bytes)]] = Bits;
  constexpr Index side = sizeof...(lane);
  Vector rows[side];
  (std::memcpy(&rows[lane], from + Index{lane} * from_stride, shuffled_bytes), ...);
#pragma GCC unroll 4
  for (Index done = 1; done < side; done *= 2) {
    const Vector old[] = {rows[lane]...};
#pragma GCC unroll 8
    for (Index i = 0; i < side / 2; ++i) {
      rows[2 * i] = __builtin_shufflevector(old[i], old[i + side / 2], (lane / 2 + lane % 2 * side)...);
      rows[2 * i + 1] = __builtin_shufflevector(old[i], old[i + side / 2], (side / 2 + lane / 2 + lane % 2 * side)...);
    }
  }
  (std::memcpy(to + Index{lane} * to_stride, &rows[lane], shuffled_bytes), ...);
}

template <class Bits>
void move_tile(Bits* to, const Bits* from, const Side& outer, Index rows, const Side& inner, Index columns) {
  constexpr Index side = shuffled_bytes / sizeof(Bits);
  if (inner.to_stride != 1 || outer.from_stride != 1 || std::min(rows, columns) < side) {
    for (Index row = 0; row < rows; ++row) {
      copy_run(to + row * outer.to_stride, inner.to_stride, from + row * outer.from_stride, inner.from_stride, columns);
    }
    return;
  }
  // The last squares overlap those before them.
  for (Index next_row = 0; next_row < rows; next_row += side) {
    for (Index next_column = 0; next_column < columns; next_column += side) {
      const Index row = std::min(next_row, rows - side);
      const Index column = std::min(next_column, columns - side);
      transpose_square(to + row * outer.to_stride + column, outer.to_stride, from + row + column * inner.from_stride,
                       inner.from_stride, std::make_index_sequence<side>());
    }
  }
}

template <class Bits>
void move_tiles(const Move& move, Index count, int threads) {
  Walk to = move.to;
  Walk from = move.from;
  Side inner = take_axis(to, from, 0);
  Side outer = take_axis(to, from, closest_axis(from));
  const bool plain = inner.to_stride == 1 && (inner.from_stride == 1 || inner.from_stride == 0);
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

}  // namespace

void run_on_host(const Move& move, Index count, int threads) {
  with_element_bits(move.arrays[Move::output], [&]<class Bits>(Bits) { move_tiles<Bits>(move, count, threads); });
}

}  // namespace tandem::portable
