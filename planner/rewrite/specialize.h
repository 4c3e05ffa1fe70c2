// Shape inference, expansion of composite operators and constant folding, for one set of input shapes.
#pragma once

#include <vector>

#include "planner/placement/placement.h"
#include "planner/plan.h"
#include "planner/rewrite/folding_limit.h"
#include "planner/rewrite/typed_graph.h"

namespace tandem {

// Makes constant the outputs of each folded node that needs no size which the inputs leave free.
void fold_constants(Graph& graph, const Placement& placement, const Targets& targets, const Evaluator& evaluate);

// Infers, expands and folds the nodes of one stage in `order`, for these inputs.
TypedGraph specialize(const Graph& graph, const Placement& placement, const std::vector<int>& order,
                      const std::vector<Binding>& inputs, const Targets& targets, const Evaluator& evaluate,
                      const FoldingLimit& limit);

}  // namespace tandem
