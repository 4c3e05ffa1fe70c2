// The simulated accelerator, `sim`.
#pragma once

#include <tandem/options.h>

#include <memory>

#include "kernels/device.h"

namespace tandem::sim {

// A simulated accelerator whose arithmetic is done by the kernels of `host`.
std::shared_ptr<Device> make_device(DeviceId id, const SimOptions& options, std::shared_ptr<const Target> host);

}  // namespace tandem::sim
