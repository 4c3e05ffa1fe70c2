// Runs a model once to learn the shapes of its later stages, so that they can be planned, priced and placed.
#pragma once

#include <tandem/options.h>

#include "graph/graph.h"

namespace tandem {

// The graph with its `sample` taken from a run on Options::sample_inputs, on the CPU. Without those, or if the graph
// has only one stage, nothing is run.
Graph with_sample(Graph graph, const Options& options);

}  // namespace tandem
