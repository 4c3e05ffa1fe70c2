// Times each step of a run, for `tandem bench`.
#pragma once

#include <span>

#include "report/profile.h"
#include "runtime/execute/executor.h"

namespace tandem {

// Runs the model step by step, `runs` times, which leaves no copy or branch to overlap with another.
Profile profile(Executor& executor, std::span<const Tensor> inputs, std::span<Tensor> outputs, int runs);

}  // namespace tandem
