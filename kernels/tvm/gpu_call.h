// Launches the CUDA kernels that a TVM function asks for.
#pragma once

#include "graph/gpu_module.h"
#include "kernels/tvm/services.h"

namespace tandem::tvm {

// For each kernel, a function that launches it on the caller's queue, from Context::modules.
Callables gpu_callables(const std::vector<GpuModule>& modules);

LoadedModules load_modules(const std::vector<GpuModule>& modules, DeviceId gpu);

}  // namespace tandem::tvm
