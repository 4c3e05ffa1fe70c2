#pragma once

#include <vector>

#include "runtime/auto_place/node_costs.h"

namespace tandem::placing {

// The search's problem. Its nodes are the caller's inputs, the groups that some device fuses, and the caller's outputs.
struct Units {
  search::Problem problem;
  std::vector<int> of_node;  // For each of Survey::nodes that is active, its node in the problem.
  std::vector<int> heads;    // For each node of the problem, the heaviest of Survey::nodes in it.
};

Units form_units(const Subject& subject, const Survey& survey);

}  // namespace tandem::placing
