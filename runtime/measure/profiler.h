// Times each step of a run, and prompts, for `tandem bench`.
#pragma once

#include <span>

#include "report/profile.h"
#include "runtime/state/workload.h"

namespace tandem {

// Runs the model step by step, `runs` times, which leaves no copy or branch to overlap with another.
Profile profile(Workload& workload, int runs);

// For a workload with state, whose runs on `inputs` took `ms`. It goes on to time a prompt as long as that of `rates`.
TokenRates measure_token_rates(Workload& workload, TokenRates rates, std::span<const Tensor> inputs, double ms);

}  // namespace tandem
