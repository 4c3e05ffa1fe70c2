// Turns the caller's CustomOperators into operator definitions.
#pragma once

#include <tandem/custom_operator.h>

#include <vector>

#include "formats/model_source.h"

namespace tandem {

// Refuses a name that is taken, and a function that is missing.
CustomOperators define_operators(const std::vector<CustomOperator>& given);

}  // namespace tandem
