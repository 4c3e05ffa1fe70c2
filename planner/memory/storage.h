// Honours the storage ids of a file, which say which values share memory.
#pragma once

#include <vector>

#include "graph/graph.h"
#include "planner/placement/placement.h"
#include "planner/schedule/tasks.h"

namespace tandem {

bool has_storage_ids(const Graph& graph);

// Checks the storage ids of a file, and returns its nodes in an order in which each value is read before the next one
// of its id is written.
std::vector<int> order_by_storage(const Graph& graph, const Placement& placement);

// Makes the writer of each buffer with a storage id wait for the users of the one before it. A buffer loses its id
// where fusion or a view has kept that one alive for longer than the file expected.
void order_shared_storage(TaskGraph& graph);

}  // namespace tandem
