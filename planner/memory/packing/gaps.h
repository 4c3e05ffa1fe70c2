// A greedy packer, which puts each block into a gap between those that it conflicts with.
#pragma once

#include <optional>

#include "planner/memory/packing/slices.h"

namespace tandem::packing {

// For each span, those that it may not share bytes with. These follow the clocks, so on several queues they are fewer
// than the spans that it overlaps.
using Conflicts = std::vector<std::vector<int>>;

// Nothing if the spans overlap so many others that `effort` would not pay for a few passes over all pairs.
std::optional<Conflicts> find_conflicts(const std::vector<Block>& blocks, const Slices& slices, std::int64_t effort);

enum class Fit {
  lowest,
  tightest,
  outermost,  // At the bottom if that is free, else just under the peak. Best for a chain in time order.
};

// Puts each span of `order` into a gap between its conflicts, or else on top of them. Its work comes off `effort`.
Offsets fill_gaps(const Slices& slices, const Conflicts& conflicts, const std::vector<int>& order, Fit fit,
                  std::int64_t& effort);

}  // namespace tandem::packing
