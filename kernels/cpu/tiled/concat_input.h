// Lets a kernel read the inputs of a Concat of channels where they lie, so that the Concat needs no copy.
#pragma once

#include <optional>
#include <vector>

#include "kernels/cpu/tiled/operands.h"

namespace tandem::cpu::tiled {

struct ConcatInput {
  std::vector<Operand> parts;  // Of the first input of `rest`, which is the only part if there is no Concat.
  Group rest;
};

// Nothing if the group starts with a Concat that is not of that kind.
std::optional<ConcatInput> split_concat(const Group& group);

// Some of each pixel's channels, in an operand of their own. It is channels-last, or some channels of such an image.
struct Part {
  Slot slot;
  Index first_channel;
  Index channels;
  Index stride;  // From one pixel to the next.

  const float* pixel(Addresses addresses, Index index) const { return floats_at(addresses, slot) + index * stride; }
  simd::Strip strip(Addresses addresses, Index first) const { return {pixel(addresses, first), stride, channels}; }
};

std::vector<Part> read_parts(KernelChoice& choice, const std::vector<Operand>& operands);

}  // namespace tandem::cpu::tiled
