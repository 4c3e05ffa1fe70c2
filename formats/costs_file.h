// Reads and writes cost files, which docs/costs.md describes.
#pragma once

#include <functional>
#include <string>

#include "graph/costs.h"

namespace tandem {

// The figures that a file leaves out for a device are those of `estimate`.
Costs load_costs(const std::string& path, const std::function<DeviceCosts(DeviceId)>& estimate);

// The text of a cost file, with one line for each kernel.
std::string costs_text(const Costs& costs);

}  // namespace tandem
