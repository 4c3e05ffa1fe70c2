// What all of Winograd's kernels go by, to tell which tiles they may transform.
//
// A tile's rounding error is relative to its largest term, and reaches all of its outputs. So a tile that has far more
// energy than one of its windows, as at a no-data pixel or the edge of a masked region, is computed directly. Energy is
// the sum of the squares of the elements, each times its channel's importance.
#pragma once

#include <algorithm>
#include <span>

namespace tandem::cpu::tiled {

// Of the energies of a tile and of any of its windows. At this ratio the rounding error is about 2e-4 of a typical
// output.
inline constexpr float most_energy_ratio = 2048;

// The transform would turn an infinite weight into NaN.
inline constexpr float largest_transformed_weight = 1e30F;

// Turns each channel's largest absolute weight into its importance. So a channel with large values and tiny weights
// hides nothing in the others.
inline void to_importances(std::span<float> largest_weights) {
  const float largest = std::ranges::max(largest_weights);
  for (float& each : largest_weights) each = largest > 0 ? (each / largest) * (each / largest) : 1;
}

}  // namespace tandem::cpu::tiled
