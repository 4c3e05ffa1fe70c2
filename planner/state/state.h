// Turns a graph whose caches are inputs and outputs into one that keeps them.
#pragma once

#include <tandem/options.h>

#include "graph/graph.h"
#include "graph/target.h"

namespace tandem {

// Sets Graph::state as the options ask, if they do. The nodes keep their number and their order.
Graph with_state(Graph graph, const Options& options, const Evaluator& evaluate);

}  // namespace tandem
