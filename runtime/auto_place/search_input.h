// For --place auto: fixes the model's sizes, and folds it.
#pragma once

#include <string>
#include <vector>

#include "planner/predict.h"
#include "runtime/compile/compiler.h"

namespace tandem::auto_place {

// A model with every size fixed and its constants folded, so that it can be planned many times over.
struct SearchInput {
  Graph graph;      // Folded, in the file's order.
  Options options;  // With every size fixed.
  CostModel costs;

  // The same in an order that depends only on edges and names, to be planned with no storage id and no budget.
  Graph sorted;
  Options unbounded;
  std::vector<int> origins;  // For each node of `sorted`, the one of `graph`.

  AutoChoices in_file_order(const AutoChoices& of_sorted) const;
};

// Notes the sizes that it assumes.
SearchInput prepare(const Graph& graph, const Options& options, std::vector<std::string>& notes);

}  // namespace tandem::auto_place
