// Finds the inputs and outputs that Options::state names.
#pragma once

#include <tandem/options.h>

#include <vector>

#include "graph/state.h"

namespace tandem {

// Moves them to the ends of the graph's lists, and returns them with only their positions set. Throws if there are
// none.
std::vector<StateTensor> pair_state(Graph& graph, const Options& options);

}  // namespace tandem
