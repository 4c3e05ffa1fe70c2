// Maps elementwise operators to the opcodes of the elementwise kernel.
#pragma once

#include "graph/operator.h"
#include "kernels/portable/chain.h"

namespace tandem::portable {

bool has_opcode(const Operator& op);

// What an elementwise call does, all but its operands: those present among the call's first `inputs` inputs.
struct Step {
  Instruction instruction;
  std::size_t inputs = 0;
};

Step step_of(const Call& call);

// The type that a call computes in: its output's, unless converting an input to that would lose what matters.
DType arithmetic_of(const Call& call);

// Whether it quantises. Its arithmetic is then of reals, which hold its results exactly.
bool makes_codes(const Call& call);

}  // namespace tandem::portable
