// The lowering pass: turns a TypedGraph into kernel launches and copies.
#pragma once

#include "planner/placement/placement.h"
#include "planner/rewrite/typed_graph.h"
#include "planner/schedule/tasks.h"

namespace tandem {

// Chooses kernels and layouts, turns views into offsets and strides, and adds the reorders and copies that bring each
// value to its readers: one copy per value per destination. Reads the plan's bindings, and fills in its weights,
// kernels and transfers. `file` is for messages.
TaskGraph lower(TypedGraph graph, const Graph& file, const Targets& targets, Plan& plan);

}  // namespace tandem
