// The settings on which the choice of a CPU kernel depends.
#pragma once

#include "kernels/cpu/simd/routines.h"

namespace tandem::cpu {

// Some kernels go through each position of an axis when they are chosen. They leave a longer one to others, so that a
// shape in a file cannot make planning slow.
inline constexpr std::int64_t longest_listed_axis = 1 << 22;

struct Tuning {
  int threads = 1;
  bool expands_weights = true;
  const simd::Routines* routines = &simd::supported_routines().front();  // Null leaves Tandem's own kernels out.
};

}  // namespace tandem::cpu
