// What all of Winograd's kernels go by, to tell which tiles they may transform.
//
// A tile's rounding error is relative to its largest term, and reaches all of its outputs. So a tile that has far more
// energy than one of its windows, as at a no-data pixel or the edge of a masked region, is computed directly. Energy is
// the sum of the squares of the elements, each times its channel's importance.
#pragma once

#include <algorithm>
#include <span>

#include "kernels/cpu/loops/vectorized.h"

namespace tandem::cpu::tiled {

// Of the energies of a tile and of any of its windows. At this ratio the rounding error is about 2e-4 of a typical
// output.
inline constexpr float most_energy_ratio = 2048;

// The transform would turn an infinite weight into NaN.
inline constexpr float largest_transformed_weight = 1e30F;

// A channel's importance is the most that it matters to any filter, beside that filter's other channels. So a channel
// with large values and tiny weights hides nothing in the others. This raises the importances, which start at 0, given
// one filter's largest absolute weight for each channel.
inline void raise_importances(std::span<const float> weights, float* importances) {
  const float largest = std::ranges::max(weights);
  if (largest == 0) return;
  portable::for_each_lane(std::ssize(weights), [=](std::int64_t i) {
    const float share = weights[i] / largest;
    importances[i] = std::max(importances[i], share * share);
  });
}

}  // namespace tandem::cpu::tiled
