// Runs the steps of --place auto, and ranks the search's candidates by planning and predicting each.
#pragma once

#include <string>
#include <vector>

#include "planner/placement/placement.h"

namespace tandem::auto_place {

// The placement with the least predicted latency that keeps every pin and budget. `candidates` are sorted, and already
// remapped. Reproducible. Adds to `notes` what it had to assume. If nothing fits, it gives the placement that needs
// least of the accelerators, which planning then refuses.
Choices fastest_among(const Graph& graph, const Options& options, const std::vector<DeviceId>& candidates,
                      std::vector<std::string>& notes);

}  // namespace tandem::auto_place
