// Assigns nodes to devices by minimum cuts.
#pragma once

#include <cstdint>

#include "planner/placement/search/problem.h"

namespace tandem::search {

// Lowers the serial sum by minimum cuts between pairs of devices, which for two devices gives the least there is.
// Budgets are not kept, but each byte on a device that has one costs `ms_per_byte`. Stops when `work` runs out.
Assignments cut(const Problem& problem, Assignments assignments, double ms_per_byte, std::int64_t& work);

}  // namespace tandem::search
