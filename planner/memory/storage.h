#pragma once

#include <vector>

#include "graph/graph.h"
#include "planner/placement/placement.h"
#include "planner/schedule/tasks.h"

namespace tandem {

bool has_storage_ids(const Graph& graph);

// Checks the storage ids of a file, and returns its nodes in an order in which the values of each id take their turns.
std::vector<int> order_by_storage(const Graph& graph, const Placement& placement);

// Makes the writer of each pooled buffer wait for the users of the one before it. A buffer leaves its pool where
// fusion or a view has kept that one alive for longer than the file expected.
void order_pools(TaskGraph& graph);

}  // namespace tandem
