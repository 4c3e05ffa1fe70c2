// Reorders independent tasks to lower the peak of live memory.
#pragma once

#include <vector>

#include "planner/schedule/tasks.h"

namespace tandem {

// For each task, a number that it shares with the tasks it may trade places with. Those are on one device, and
// consecutive in the order.
using SwapGroups = std::vector<int>;

// Rearranges the parts of `order` where that lowers the peak of live bytes. Keeps Task::after, and each task in its
// run.
std::vector<int> lower_peak(const TaskGraph& graph, std::vector<int> order, const SwapGroups& runs);

}  // namespace tandem
