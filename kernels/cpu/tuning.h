#pragma once

#include "kernels/cpu/simd/routines.h"

namespace tandem::cpu {

// What the choice of a CPU kernel depends on, beside the calls themselves.
struct Tuning {
  int threads = 1;
  bool expands_weights = true;
  const simd::Routines* routines = &simd::supported_routines().front();  // Null leaves Tandem's own kernels out.
};

}  // namespace tandem::cpu
