// The CPU's kernels for quantised models. Each family answers nothing for a group that is not its own.
#pragma once

#include <optional>

#include "graph/target.h"
#include "kernels/cpu/tuning.h"

namespace tandem::cpu::quantized {

// ConvInteger and IntegerMatMul with constant weights, and what then scales, adds to and requantises their sums.
bool keeps_integer(const Call& call);
bool fuses_integer(const Group& group);
std::optional<KernelChoice> choose_integer(const Group& group, const Tuning& tuning);

// Products of reals with weights that are quantised in blocks, and gathers of such weights' rows.
bool keeps_blocks(const Call& call);
bool fuses_blocks(const Group& group);
std::optional<KernelChoice> choose_blocks(const Group& group, const Tuning& tuning);

std::optional<KernelChoice> choose_lookup(const Group& group, const Tuning& tuning);
std::optional<KernelChoice> choose_dynamic_quantization(const Group& group, const Tuning& tuning);

}  // namespace tandem::cpu::quantized
