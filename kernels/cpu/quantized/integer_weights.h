// Packs the weights of integer products and convolutions.
#pragma once

#include "graph/target.h"
#include "kernels/cpu/simd/routines.h"

namespace tandem::cpu::quantized {

using simd::Index;

// How the filters of a convolution meet a window of a channels-last image. A product is a convolution with one tap.
struct Filters {
  Index count = 0;
  Index groups = 1;
  Index channels = 0;  // Of one group.
  Index taps = 1;
  // Of the file's weights, whose taps lie together.
  Index filter_stride = channels * taps;
  Index channel_stride = taps;

  bool is_depthwise() const { return groups > 1 && channels == 1 && count == groups; }
  Index depth() const { return taps * channels; }

  // For a depthwise convolution, all channels count as one group.
  Index columns_in_group() const { return is_depthwise() ? count : count / groups; }
  Index panels_in_group(Index panel) const { return simd::divide_up(columns_in_group(), panel); }
  Index panels(Index panel) const { return count / columns_in_group() * panels_in_group(panel); }

  Index panel_bytes(const simd::QuantizedRoutines& routines) const {
    return is_depthwise() ? routines.panel * (4 + 2 * simd::round_up(taps, 2)) : routines.panel_bytes(depth());
  }
};

// `zeros` may be left out.
Packed pack_filters(const Operand& weights, const Operand& zeros, const Filters& filters,
                    const simd::Routines& routines);

}  // namespace tandem::cpu::quantized
