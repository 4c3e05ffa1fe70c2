// Cuts a convolution's filters where the model cuts its result.
#pragma once

#include "planner/placement/placement.h"
#include "planner/rewrite/typed_graph.h"

namespace tandem {

// On the CPU, where the channels go to different readers, as in a gated unit. Each part becomes a convolution of its
// own if that can then take in its reader.
void split_filters(TypedGraph& graph, const Targets& targets);

}  // namespace tandem
