// Makes the graph that `tandem compile` saves.
#pragma once

#include "graph/graph.h"
#include "planner/placement/placement.h"

namespace tandem {

// The graph as `compile` saves it: without the nodes whose outputs are constant, with every other node pinned where it
// was placed, and with a Copy wherever a computed value changes device.
Graph precompile(const Graph& graph, const Placement& placement);

}  // namespace tandem
