// Tandem's own kernels, which cut their work into pieces that stay in the caches. Each family answers nothing
// for a group that is not its own, or that oneDNN does better. All but the last compute in float32.
#pragma once

#include <optional>

#include "graph/target.h"
#include "kernels/cpu/tuning.h"

namespace tandem::cpu::tiled {

// Pointwise convolutions, and products with a constant matrix.
bool fuses_product(const Group& group, const Tuning& tuning);
std::optional<KernelChoice> choose_product(const Group& group, const Tuning& tuning);

// 3 x 3 convolutions of stride 1, where an estimate finds that faster than the direct sum.
bool gains_from_winograd(const Call& conv, const Tuning& tuning);
bool fuses_winograd(const Group& group, const Tuning& tuning);
std::optional<KernelChoice> choose_winograd(const Group& group, const Tuning& tuning);

// Convolutions that step over pixels or have one axis, whose windows are gathered into the rows of a matrix.
// It also takes wide ones that do not step, if their input is likely to have many zeros, which a product skips.
bool expects_zeros(const Call& conv, const simd::Routines& routines);
std::optional<KernelChoice> choose_gathered(const Group& group, const Tuning& tuning);

std::optional<KernelChoice> choose_depthwise_1d(const Group& group, const Tuning& tuning);

bool is_large_depthwise(const Call& call, const simd::Routines& routines);
std::optional<KernelChoice> choose_large_depthwise(const Group& group, const Tuning& tuning);

// Convolutions and pools that pass rows to each other, with no whole image between them.
bool fuses_pipeline(const Group& group, const Tuning& tuning);
std::optional<KernelChoice> choose_pipeline(const Group& group, const Tuning& tuning);

// BatchNormalization and an activation, where no convolution has taken them.
bool fuses_affine(const Group& group, const Tuning& tuning);
std::optional<KernelChoice> choose_affine(const Group& group, const Tuning& tuning);

// A Concat that interleaves the channels of a few images.
std::optional<KernelChoice> choose_interleave(const Group& group, const Tuning& tuning);

// Softmax, LogSoftmax, LayerNormalization and RMSNormalization.
bool is_rowwise(const Call& call);
std::optional<KernelChoice> choose_rowwise(const Group& group, const Tuning& tuning);

std::optional<KernelChoice> choose_group_norm(const Group& group, const Tuning& tuning);

// Any single product or convolution, in double or in 64-bit integers. It comes after oneDNN's kernels.
std::optional<KernelChoice> choose_general(const Group& group, const Tuning& tuning);

}  // namespace tandem::cpu::tiled
