#pragma once

#include <cstdint>

#include "graph/builder.h"

namespace tandem {

inline constexpr std::int64_t oldest_onnx_opset = 7;

// Rewrites nodes that were written for `opset` so that they mean the same in the newest one. Each keeps its name and
// its outputs; the nodes and constants that are added are named after it.
void upgrade_operators(GraphBuilder& model, std::int64_t opset);

}  // namespace tandem
