// Cuts a convolution's filters where the model cuts its result.
#pragma once

#include "planner/placement/placement.h"
#include "planner/rewrite/typed_graph.h"

namespace tandem {

// On the CPU, where the channels go to different readers, as in a WaveNet's gates. Each part becomes a convolution of
// its own, if all can then take in their readers.
void split_filters(TypedGraph& graph, const Targets& targets);

}  // namespace tandem
