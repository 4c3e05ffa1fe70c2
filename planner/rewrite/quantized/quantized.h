// Keeps values quantised where a file dequantises them, computes with reals, and quantises the result.
#pragma once

#include "planner/rewrite/expander.h"

namespace tandem {

// Nodes read codes wherever they can, and weights of 2 or 4 bits are stored packed.
void recognize_quantized(TypedGraph& graph, const Folding& folding);

// Puts the nodes that dequantise a weight just before its first reader, so that one weight at a time is wide.
void delay_dequantization(TypedGraph& graph);

}  // namespace tandem
