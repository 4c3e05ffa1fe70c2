// Describes a model's outputs, for Model::outputs.
#pragma once

#include <vector>

#include "runtime/compile/compiler.h"

namespace tandem {

// What is proved of the outputs, with the file's names for their free sizes. `fixed_plan` is the first stage's plan,
// or null if an input has a free size.
std::vector<OutputSpec> describe_outputs(const Compiler& compiler, const Plan* fixed_plan);

}  // namespace tandem
