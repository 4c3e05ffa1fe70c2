// Cuts a long prompt into pieces, and joins their results.
#pragma once

#include <functional>

#include "graph/state.h"
#include "runtime/execute/program.h"

namespace tandem {

// Runs the tokens from `first` on that `inputs` have.
using PieceRunner = std::function<void(std::int64_t first, std::span<const Tensor> inputs, std::span<Tensor> outputs,
                                       const RunOptions&)>;

// For a graph that is StateSpec::piecewise, and tensors on the host. `outputs` are as for Session::run.
void run_in_pieces(const StateSpec& state, const Program& program, std::span<const Tensor> inputs,
                   std::span<Tensor> outputs, const RunOptions& options, std::int64_t most_tokens,
                   const PieceRunner& run);

}  // namespace tandem
