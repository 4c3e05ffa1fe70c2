// Matches the patterns of --place against a graph's nodes.
#pragma once

#include <tandem/options.h>

#include <vector>

#include "graph/graph.h"

namespace tandem {

// For each rule, the nodes that it matches. Throws for a rule that matches none. A rule that is a plain name costs one
// look-up, so a graph may have a rule for each node.
std::vector<std::vector<int>> match_rules(const Graph& graph, const std::vector<PlacementRule>& rules);

}  // namespace tandem
