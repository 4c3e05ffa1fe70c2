// Keeps values quantised where a file dequantises them, computes with reals, and quantises the result.
#pragma once

#include "planner/rewrite/expander.h"

namespace tandem {

// Products and convolutions of dequantised values become ones of their codes, where the device has a kernel for that.
// Pools, gathers, concatenations and views move codes, not reals.
void recognize_quantized(TypedGraph& graph, const Folding& folding);

// Puts the nodes that dequantise a weight just before its first reader, so that one weight at a time is wide.
void delay_dequantization(TypedGraph& graph);

}  // namespace tandem
