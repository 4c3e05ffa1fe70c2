// Computes once what the expansions of many layers derive from the same positions or masks.
#pragma once

#include "planner/rewrite/typed_graph.h"

namespace tandem {

// Common subexpression elimination on each device, for steps within expansions that depend on no real activation.
// Others are too large to keep from one reader to the next.
void share_index_work(TypedGraph& graph);

}  // namespace tandem
