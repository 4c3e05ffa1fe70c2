#include <cstdlib>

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
      for (Index row = first_row; row < std::min(first_row + outer.tile, outer.size); ++row) {
        copy_run(target + row * outer.to_stride, inner.to_stride, source + row * outer.from_stride, inner.from_stride,
                 std::min(inner.tile, inner.size - column));
      }
    }
  });
}

template <class F>
void copy_sources(const F& functor, Index count, int threads) {
  const Array& output = functor.arrays[F::output];
  with_element_bits(output, [&]<class Bits>(const Bits zero) {
    share_out(count, threads, [&](Index index, Index end) {
      while (index < end) {
        const Source source = functor.source(index);
        const Index length = std::min(source.length, end - index);
        const Bits* from = source.first != nullptr ? reinterpret_cast<const Bits*>(source.first) : &zero;
        copy_run(output.as<Bits>() + index, 1, from, source.stride, length);
        index += length;
      }
    });
  });
}

}  // namespace

void run_on_host(const Move& move, Index count, int threads) {
  with_element_bits(move.arrays[Move::output], [&]<class Bits>(Bits) { move_tiles<Bits>(move, count, threads); });
}

void run_on_host(const Gather& gather, Index count, int threads) { copy_sources(gather, count, threads); }
void run_on_host(const Pad& pad, Index count, int threads) { copy_sources(pad, count, threads); }

}  // namespace tandem::portable
