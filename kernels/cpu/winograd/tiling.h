// Which 3 x 3 convolutions take Winograd's method, and in which tiles.
#pragma once

#include <optional>

#include "graph/target.h"
#include "kernels/cpu/tiled/grid.h"
#include "kernels/cpu/tuning.h"

namespace tandem::cpu::tiled {

struct Winograd {
  Index images, height, width, channels;
  Index output_height, output_width, filters;
  Index pad_top, pad_left;
  Index groups;
  Index side = 0;  // Of a whole tile of the output.

  Index depth() const { return channels / groups; }
  Index group_filters() const { return filters / groups; }
  Index positions() const { return (side + 2) * (side + 2); }
  Index tiles_across() const { return divide_up(output_width, side); }
  Index tiles_per_image() const { return divide_up(output_height, side) * tiles_across(); }
  Index tiles() const { return images * tiles_per_image(); }

  // Of a tile with so many outputs left along an axis. One that is cut short uses only some of the positions.
  Index side_for(Index outputs) const { return outputs > 2 ? side : 2; }
};

// With the tile that an estimate finds fastest. Nothing if that favours the direct sum.
std::optional<Winograd> as_winograd(const Call& call, const Tuning& tuning);

// Its estimated time over that of the direct sum.
double slowdown_of(const Winograd& conv, const Tuning& tuning);

}  // namespace tandem::cpu::tiled
