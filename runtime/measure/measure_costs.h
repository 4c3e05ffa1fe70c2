// Times each kernel on each device, for `tandem profile`.
#pragma once

#include <tandem/options.h>

#include <span>
#include <string>
#include <vector>

#include "graph/costs.h"
#include "graph/graph.h"
#include "runtime/measure/stopwatch.h"

namespace tandem {

struct MeasuredCosts {
  Costs costs;
  std::vector<std::string> notes;
};

// Runs the whole model on each candidate device, timing each kernel by itself, and times the links. A device that is
// absent gets its entry from Options::costs, or estimates.
MeasuredCosts measure_costs(const Graph& graph, const Options& options, std::span<const Tensor> inputs,
                            const Repeats& repeats, const Progress& progress);

}  // namespace tandem
