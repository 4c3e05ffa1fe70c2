// A greedy packer that stays fast on very large problems.
#pragma once

#include "planner/memory/packing/slices.h"

namespace tandem::packing {

// Fills the arena from the bottom: the lowest stretch of the skyline takes the first span of `order` that lies within
// it, or else rises to its lower neighbour. This never looks at pairs, so it is near linear however many spans overlap.
// Takes the work done from `effort`.
Offsets fill_skyline(const Slices& slices, const std::vector<int>& order, std::int64_t& effort);

}  // namespace tandem::packing
