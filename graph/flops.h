// Counts the arithmetic of an operator's call, for predictions and reports.
#pragma once

#include "graph/operator.h"

namespace tandem {

// The arithmetic in a call by its definition: two operations for each term of a sum of products, and otherwise one for
// each element that it reads of its first input, or writes, whichever is more.
double flops_of(const Call& call);

}  // namespace tandem
