// Lets a run add to its state in place, and lets attention read the state as it is stored.
#pragma once

#include "planner/rewrite/typed_graph.h"

namespace tandem {

// A Concat or a ScatterRows that alone reads a state tensor, and gives its next value, then writes only what is new.
// Any other next value is written whole, to other memory.
void update_state_in_place(TypedGraph& graph);

}  // namespace tandem
