// Times the copies between devices, for `tandem profile`.
#pragma once

#include <tandem/options.h>

#include <vector>

#include "graph/costs.h"

namespace tandem {

// Times an accelerator's queue, its link with the host in both directions, and the direct links to it from those of
// `present` that have one. Its buffers keep within the budgets.
void measure_links(DeviceCosts& costs, const std::vector<DeviceId>& present, const Options& options);

}  // namespace tandem
