// Parses the equation of an Einsum.
#pragma once

#include <map>

#include "graph/operator.h"

namespace tandem::ops {

// Names axes: a letter by its code, and the axes of an ellipsis by -1, -2 and so on, from the last.
using Labels = std::vector<int>;

// The "equation" of an Einsum, checked against its inputs.
struct Equation {
  std::vector<Labels> inputs;
  Labels output;
  std::map<int, std::int64_t> sizes;  // An input may have 1 instead, which broadcasts.
};

Equation equation_of(const Call& call);

}  // namespace tandem::ops
