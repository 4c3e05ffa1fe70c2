// The packed weights of a 3 x 3 convolution by Winograd's method.
#pragma once

#include <array>
#include <span>

#include "kernels/cpu/winograd/tiling.h"

namespace tandem::cpu::tiled {

// A packed matrix for each position, then each channel's importance, and then two facts about the weights.
class WinogradWeights {
 public:
  WinogradWeights(const Winograd& conv, const simd::Routines& routines);

  Index count() const { return facts() + 2; }
  void pack(const float* weights, const float* scales, float* packed) const;

  const float* matrix(const float* packed, Index position) const { return packed + position * stride_; }
  const float* importances(const float* packed) const { return matrix(packed, conv_.positions()); }

  // If not, a weight is too large for that, and the first nine matrices are the taps.
  bool is_transformed(const float* packed) const { return packed[facts()] != 0; }

  // The most taps of zero that any filter has for a channel that it does read.
  Index most_holes(const float* packed) const { return static_cast<Index>(packed[facts() + 1]); }

  // Undoes the transform for one tap, so that the plain weights need not be stored too.
  std::span<const simd::Term> terms_of_tap(const float* packed, Index tap, std::array<simd::Term, 4>& room) const;

 private:
  Index facts() const { return conv_.positions() * stride_ + conv_.channels; }

  Winograd conv_;
  const simd::Routines& routines_;
  Index stride_;
};

}  // namespace tandem::cpu::tiled
