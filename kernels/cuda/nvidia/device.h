// The Device of a real GPU.
#pragma once

#include <memory>

#include "kernels/device.h"

namespace tandem::cuda {

std::shared_ptr<Device> make_device(int ordinal, std::shared_ptr<const Target> target);

}  // namespace tandem::cuda
