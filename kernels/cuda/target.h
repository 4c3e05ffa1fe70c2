// The GPU's Target, which chooses kernels whether or not the GPU is present.
#pragma once

#include <memory>

#include "kernels/cuda/vendor.h"

namespace tandem::cuda {

std::shared_ptr<const Target> make_target(DeviceId id, Precision precision, std::shared_ptr<const Vendor> vendor);

// For a GPU that is absent. It supposes that the libraries take all that they are offered, and need no workspace.
// Its kernels are empty.
std::shared_ptr<const Vendor> make_estimating_vendor();

}  // namespace tandem::cuda
