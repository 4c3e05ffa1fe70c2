// Tells the targets which operands come from a ReLU, since a kernel may gain from their zeros.
#pragma once

#include "planner/rewrite/typed_graph.h"

namespace tandem {

// Sets Operand::is_rectified. No node may be fused yet.
void mark_rectified(TypedGraph& graph);

}  // namespace tandem
