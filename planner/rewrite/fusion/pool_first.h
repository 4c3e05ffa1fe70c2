// An average pool and a pointwise convolution commute, and the convolution has less to do after the pool.
#pragma once

#include "planner/rewrite/typed_graph.h"

namespace tandem {

// Swaps each such pair on the host, whose pools cannot overflow. No node may be fused yet.
void pool_before_convolving(TypedGraph& graph);

}  // namespace tandem
