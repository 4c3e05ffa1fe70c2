#pragma once

#include <vector>

#include "planner/placement.h"
#include "planner/typed_graph.h"

namespace tandem {

// Makes constant the outputs of each folded node that needs no size which the inputs leave free.
void fold_constants(Graph& graph, const Placement& placement, const Targets& targets, const Evaluator& evaluate);

// Infers, expands and folds the nodes in `order`, for inputs of these types.
TypedGraph specialize(const Graph& graph, const Placement& placement, const std::vector<int>& order,
                      const std::vector<TensorType>& inputs, const Targets& targets, const Evaluator& evaluate);

}  // namespace tandem
