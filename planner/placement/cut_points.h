// Finds good places to split a graph between two devices, for `bench --sweep`.
#pragma once

#include <cstddef>
#include <vector>

#include "graph/graph.h"
#include "planner/plan.h"

namespace tandem {

// The narrow places of a graph, each as the number of nodes before it: no more computed values cross one than any
// place nearby. In a small graph every place counts. None lies within a kernel of `fused`, a plan of the graph.
std::vector<std::size_t> cut_points(const Graph& graph, const Plan& fused);

}  // namespace tandem
