// How the tiled kernels ask for their operands, and find them at a launch.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "kernels/cpu/tiled/grid.h"
#include "kernels/cpu/tuning.h"
#include "kernels/epilogue.h"

namespace tandem::cpu::tiled {

// An index into a launch's Addresses.
using Slot = int;
inline constexpr Slot no_slot = -1;

inline float* floats_at(Addresses addresses, Slot slot) {
  return slot == no_slot ? nullptr : reinterpret_cast<float*>(addresses[slot]);
}

inline float* output_of(Addresses addresses) { return reinterpret_cast<float*>(addresses[addresses.size() - 3]); }
inline float* workspace_of(Addresses addresses) { return reinterpret_cast<float*>(addresses[addresses.size() - 2]); }

// A piece of workspace is whole cache lines, so that no two threads share one.
inline Index in_lines(Index floats) { return round_up(floats, 16); }

// A piece of the workspace for each thread, at the same place in each kernel that has room for that.
class ThreadWorkspaces {
 public:
  ThreadWorkspaces() = default;

  // The kernel uses `parts` of the tuning's threads.
  ThreadWorkspaces(KernelChoice& choice, Index floats, int parts, const Tuning& tuning);

  float* of(Addresses addresses, int thread) const {
    float* const first = workspace_of(addresses);
    const auto* const end = reinterpret_cast<const float*>(addresses.back());  // Null outside a plan.
    const Index share = end == nullptr ? 0 : (end - first) / threads_ / 16 * 16;
    return first + thread * std::max(floats_, share);
  }

 private:
  Index floats_ = 0;
  Index threads_ = 1;
};

// Arrays that lie a power of two apart would fight for the same sets of the cache.
inline Index staggered(Index floats) { return in_lines(floats) | 16; }

Slot add_read(KernelChoice& choice, const Operand& operand, Strides strides, bool may_overwrite = false);

// Makes weights of `count` floats from the row-major ones and one scale per output channel. `form` names how.
using WeightFill = std::function<void(const float* weights, const float* scales, float* packed)>;
Slot add_weights(KernelChoice& choice, const Operand& weights, const ChannelAffine& affine, const std::string& form,
                 Index count, WeightFill fill);

// The same for the matrix that `layout` describes, packed for Routines::multiply.
Slot add_matrix(KernelChoice& choice, const Operand& weights, const ChannelAffine& affine, const simd::Weights& layout,
                const simd::Routines& routines);

// Keeps 16-bit weights in 16 bits.
Slot add_half_matrix(KernelChoice& choice, const Operand& weights, const simd::Weights& layout,
                     const simd::Routines& routines);

// A convolution's weights, with the channels of each filter's tap together.
std::unique_ptr<float[]> by_tap(const float* weights, Index filters, Index channels, Index taps);

// As add_matrix, for a convolution's filters, against windows that are gathered pixel by pixel.
Slot add_filters(KernelChoice& choice, const Operand& weights, const ChannelAffine& affine,
                 const simd::Routines& routines);

// The filters of a depthwise convolution: for each tap, one weight per channel.
Slot add_depthwise_filters(KernelChoice& choice, const Operand& weights, const ChannelAffine& affine);

// Tells a launch whether packed float32 weights are all finite, for a product that may skip many of them.
class FiniteFlag {
 public:
  FiniteFlag() = default;

  // Stores it after the weights.
  FiniteFlag(KernelChoice& choice, Slot weights);

  bool is_set(Addresses addresses) const { return slot_ != no_slot && floats_at(addresses, slot_)[offset_] != 0; }

 private:
  Slot slot_ = no_slot;
  Index offset_ = 0;
};

// The epilogue of a float32 group with constant weights, if these kernels can apply it.
std::optional<Epilogue> own_epilogue(const Group& group, Factor factor = Factor::refused);

// An epilogue's operands.
class EpilogueOperands {
 public:
  EpilogueOperands() = default;

  // They are read with the output's strides. Add them last: the residual is overwritten only if nothing else reads it.
  EpilogueOperands(KernelChoice& choice, const Epilogue& epilogue, const Strides& strides, bool may_overwrite);

  // For the part of the output that starts `offset` elements in.
  simd::Finish at(Addresses addresses, Index offset, Index row_stride) const {
    const auto part_of = [&](Slot slot) { return slot == no_slot ? nullptr : floats_at(addresses, slot) + offset; };
    return {floats_at(addresses, bias_), part_of(residual_), row_stride, activation_ ? &*activation_ : nullptr,
            part_of(factor_)};
  }

 private:
  Slot bias_ = no_slot;
  Slot residual_ = no_slot;
  Slot factor_ = no_slot;
  std::optional<Activation> activation_;
};

// A kernel whose launches need nothing of their queue.
Kernel stateless(Launch launch);

}  // namespace tandem::cpu::tiled
