#pragma once

#include <string>
#include <vector>

#include "planner/placement/placement.h"

namespace tandem::placing {

// As choose_placement, among `candidates`: sorted devices to which the remaps have been applied.
Choices fastest_among(const Graph& graph, const Options& options, const std::vector<DeviceId>& candidates,
                      std::vector<std::string>& notes);

}  // namespace tandem::placing
