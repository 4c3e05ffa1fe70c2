// Has masks and tables that depend on free sizes computed in each run, so that none is stored for each set of shapes.
#pragma once

#include "planner/placement/placement.h"

namespace tandem {

// Among the folded nodes that could not be evaluated at load, finds those whose own size is free and that decide no
// shape. Each is then no longer folded, and joins its readers on their device, or runs on the CPU if they have several.
void place_tables(Graph& graph, const Targets& targets, Placement& placement);

}  // namespace tandem
