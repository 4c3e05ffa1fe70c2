// Lets a Concat write the channels in the order of the shuffle that follows it.
#pragma once

#include "planner/rewrite/typed_graph.h"

namespace tandem {

// On the CPU, where a shuffle takes one channel from each input of a Concat in turn. The result is then a stack of
// those inputs on a new axis, and takes one pass instead of two.
void fold_shuffles(TypedGraph& graph);

}  // namespace tandem
