// A run as the caller sees it: with RunOptions::state, if the model has state.
#pragma once

#include "runtime/execute/executor.h"

namespace tandem {

// The most tokens of a prompt that run at once, where it may run in pieces.
inline constexpr std::int64_t piece_tokens = 512;

// Both lists are the caller's part of the graph's. The state changes only if the run succeeds.
void run_model(Executor& executor, std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunOptions& options,
               const RunExtras& extras = {});

}  // namespace tandem
