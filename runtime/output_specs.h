#pragma once

#include <vector>

#include "runtime/compiler.h"

namespace tandem {

// Where the inputs' sizes are fixed, the outputs' follow from them. Otherwise they are as the file declares them or,
// failing that, what stays the same when the free sizes are varied. Of a later stage, only what is declared is known.
std::vector<OutputSpec> describe_outputs(const Compiler& compiler);

}  // namespace tandem
