// Loads the GPU code of a precompiled model.
#pragma once

#include "kernels/cuda/driver.h"

namespace tandem::cuda {

std::shared_ptr<const Module> load_module(int ordinal, const GpuModule& module);

}  // namespace tandem::cuda
