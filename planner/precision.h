#pragma once

#include "planner/placement.h"
#include "planner/typed_graph.h"

namespace tandem {

// On devices that prefer it, runs float32 convolutions and matrix products in float16, and with them the light
// operators whose inputs are then float16 already. All else, and every output, sees float32 through casts.
void use_half_precision(TypedGraph& graph, const Targets& targets);

}  // namespace tandem
