// Reads weights that are quantised in blocks, however an operator spells them, and packs them in one way.
#pragma once

#include <optional>

#include "graph/target.h"
#include "kernels/cpu/simd/routines.h"

namespace tandem::cpu::quantized {

using simd::Index;

struct BlockWeights {
  // How the file stores the codes and the zero points.
  enum class Source {
    packed,             // By column, several in a byte, the first lowest.
    packed_high_first,  //
    by_column,          // One in each element.
    by_row,
  };

  Index depth = 0;
  Index columns = 0;
  simd::BlockFormat format = {};
  Source source = Source::packed;
  std::vector<ValueId> operands = {};  // The codes, the scales, and any zero points.

  // For a product, or for GatherBlockQuantized, whose rows are the columns. Nothing unless they can be packed.
  static std::optional<BlockWeights> of(const Call& call);

  Index panel_bytes(Index panel) const { return format.blocks * format.block_bytes(panel); }

  // A product and a gather that read one tensor share the result.
  Packed packed(const simd::Routines& routines) const;

  void dequantize_column(const std::byte* packed, Index panel, Index column, float* to) const;
};

}  // namespace tandem::cpu::quantized
