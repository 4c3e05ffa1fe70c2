// Shape inference, expansion of composite operators and constant folding, for one set of input shapes.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "planner/plan.h"
#include "planner/rewrite/expander.h"

namespace tandem {

// For a stage whose shapes may differ from run to run.
struct FreeSizes {
  bool exist = false;       // Masks and tables that depend on them are then computed in each run.
  bool are_traced = false;  // The graph gets a SizeTracer.
  std::shared_ptr<std::atomic<bool>> lengths_vary = {};  // As in TypedGraph.
};

// Is shown each result as soon as it is folded, and gives the same elements in the memory where they should stay.
using Keeper = std::function<Tensor(const Tensor& result, std::span<const Tensor> inputs)>;

// Makes constant the outputs of each folded node that needs no size which the inputs leave free.
void fold_constants(Graph& graph, const Placement& placement, const Targets& targets, const Evaluator& evaluate,
                    const Keeper& keep);

// Infers, expands and folds the nodes of one stage in `order`, for these inputs.
TypedGraph specialize(const Graph& graph, const Placement& placement, const std::vector<int>& order,
                      const std::vector<Binding>& inputs, const Folding& folding, const FreeSizes& free_sizes = {},
                      std::span<const StatePort> states = {});

}  // namespace tandem
