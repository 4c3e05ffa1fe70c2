// Runs a single call on the CPU at once, for constant folding.
#pragma once

#include <vector>

#include "kernels/device.h"

namespace tandem::cpu {

// Runs a call whose inputs are all constant on the CPU `host`. Gives a row-major tensor per output that is present.
std::vector<Tensor> evaluate(Device& host, Call call);

}  // namespace tandem::cpu
