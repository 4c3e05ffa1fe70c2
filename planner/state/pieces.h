// Proves that a prompt gives the same results when it is run piece by piece.
#pragma once

#include "graph/state.h"
#include "planner/symbolic/value_info.h"

namespace tandem {

// For StateSpec::piecewise. It holds if tokens meet only in a GroupQueryAttention, which is causal, and if the number
// of tokens serves only to reshape. `infos` are those of the file's values.
std::optional<std::vector<bool>> prove_piecewise(const Graph& graph, const StateSpec& state,
                                                 const std::vector<symbolic::ValueInfo>& infos);

}  // namespace tandem
