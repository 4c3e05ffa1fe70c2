// The pattern-matching pass: replaces a subgraph that spells out an operator with that operator.
#pragma once

#include "planner/placement/placement.h"
#include "planner/rewrite/typed_graph.h"

namespace tandem {

// Finds the operators that exporters spell out in simpler ones (GELU, SiLU, hard swish, layer and RMS normalisation,
// and attention), in any real type, and puts them together again where all their parts are on one device that has a
// kernel for the whole.
void recognize_operators(TypedGraph& graph, const Targets& targets);

}  // namespace tandem
