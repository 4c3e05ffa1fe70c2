// Roofline figures for a device, for predictions without a cost file.
#pragma once

#include <tandem/options.h>

#include "graph/costs.h"

namespace tandem {

// A device's costs as its description gives them. Nothing is timed, so they are the same on every call.
DeviceCosts estimate_costs(DeviceId id, const Options& options);

// Where those figures come from, in words that follow the description.
std::string source_of_estimates(DeviceId id, const Options& options);

}  // namespace tandem
