// Builds the CostModel of a model's options, and lists the devices that a search may use.
#pragma once

#include <tandem/options.h>

#include <vector>

#include "graph/graph.h"
#include "planner/placement/placement.h"
#include "planner/predict.h"

namespace tandem {

// Reads Options::costs. A device that the file lacks takes the figures of one that is remapped to it, else of another
// of its type, else estimates. Keeps copies of its arguments.
CostModel cost_model(const Options& options, const Targets& targets);

// What a search, a sweep or a profile may use, remapped and sorted: Options::devices, or else the CPU, the GPUs that
// are present, and every device that the graph, the options or the cost file names.
std::vector<DeviceId> candidate_devices(const Graph& graph, const Options& options);

}  // namespace tandem
