// An exact packer, by branch and bound.
#pragma once

#include <optional>

#include "planner/memory/packing/slices.h"

namespace tandem::packing {

// An exact search for offsets under `ceiling`, which is at least the peak. Takes the work done from `effort`. Returns
// nothing if there are none, if the effort runs out, or if the problem is too large to begin.
std::optional<Offsets> search_under(const Slices& slices, Units ceiling, std::int64_t& effort);

}  // namespace tandem::packing
