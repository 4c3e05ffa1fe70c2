// The CPU's kernel for the products of a mixture of experts.
#pragma once

#include <optional>

#include "graph/target.h"
#include "kernels/cpu/tuning.h"

namespace tandem::cpu {

// Answers nothing unless the group is one ExpertMatMul, of float32 rows with constant weights.
std::optional<KernelChoice> choose_experts(const Group& group, const Tuning& tuning);

}  // namespace tandem::cpu
