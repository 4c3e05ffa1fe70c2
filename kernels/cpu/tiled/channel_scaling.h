// Calls that scale each channel of an image. A product can apply them to a few of its rows at a time, in the cache.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "kernels/cpu/tiled/concat_input.h"

namespace tandem::cpu::tiled {

// A BatchNormalization with constant statistics, and perhaps an activation.
std::optional<Epilogue> match_batch_norm(std::span<const Call> calls);

// Its factor for each channel.
Slot add_scales(KernelChoice& choice, const Call& batch_norm, const Epilogue& epilogue);

// Either such calls, or a Mul by a gate that has one number for each image and channel, as in squeeze-and-excite.
// Over channels-last pixels, each is a depthwise convolution with one tap.
class ChannelScaling {
 public:
  // `parts` make up the first call's first input.
  static bool suits(std::span<const Call> calls, const std::vector<Operand>& parts, const simd::Routines& routines);

  ChannelScaling(KernelChoice& choice, std::span<const Call> calls, const std::vector<Operand>& parts,
                 const simd::Routines& routines);

  // The pixels count through all the images.
  void apply(Addresses addresses, Range pixels, float* to, Index stride) const;

 private:
  const simd::Routines* routines_;
  std::vector<Part> parts_;
  Slot scales_ = no_slot;
  Index area_;  // The pixels that share their scales.
  Index channels_;
  EpilogueOperands tail_;
};

}  // namespace tandem::cpu::tiled
