// Reorders independent tasks to lower the peak of live memory.
#pragma once

#include <vector>

#include "planner/schedule/tasks.h"

namespace tandem {

// For each task, a number that it shares with the tasks it may trade places with. Those are on one device, and
// consecutive in the order.
using SwapGroups = std::vector<int>;

// Rearranges `order` within each swap group, where that lowers the peak of live bytes. Keeps Task::after.
std::vector<int> lower_peak(const TaskGraph& graph, std::vector<int> order, const SwapGroups& swap_groups);

}  // namespace tandem
