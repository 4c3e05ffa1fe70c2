// Symbolic shape inference over a whole graph, for Model::outputs.
#pragma once

#include <vector>

#include "graph/target.h"
#include "planner/plan.h"
#include "planner/symbolic/value_info.h"

namespace tandem::symbolic {

struct Inference {
  std::vector<ValueInfo> outputs;
  std::vector<ValueInfo> values;  // One for each of Graph::values.

  // The name of each free size of the inputs, by its symbol. It may be empty. Later symbols are sizes within the graph.
  std::vector<std::string> names;
};

// What holds for the graph's outputs in every run that succeeds, whatever its free sizes.
// With `inputs`, it holds for the runs that have those.
Inference infer_outputs(const Graph& graph, const Evaluator& evaluate, std::span<const Binding> inputs = {});

}  // namespace tandem::symbolic
