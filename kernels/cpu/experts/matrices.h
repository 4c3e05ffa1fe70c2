// The matrices of all experts in one product, of reals or of codes: how they are packed, and multiplied by.
#pragma once

#include <optional>

#include "kernels/cpu/quantized/block_weights.h"

namespace tandem::cpu {

class ExpertMatrices {
 public:
  using Index = simd::Index;

  // A tile is this many columns of one expert, or the rest of them. It is whole panels on every instruction set.
  static constexpr Index tile_columns = 128;

  // Rows for one expert, in the form that `multiply` reads. They take `row_bytes` each.
  struct Band {
    static constexpr Index most = simd::most_summed_rows;
    std::byte* data;
    Index count;
  };

  // For an ExpertMatMul whose weights are constant.
  ExpertMatrices(const Call& call, const simd::Routines& routines);

  Packed packed(const Call& call) const;

  Index depth() const { return depth_; }
  Index columns() const { return columns_; }
  Index row_bytes() const;
  bool rounds_rows() const { return rounds_rows_; }

  void set_row(const Band& band, Index index, const float* row) const;

  // By the tile that starts at `column`. The rows of `sums` lie as far apart as it returns, at most `tile_columns`.
  Index multiply(const Band& band, const std::byte* packed, Index expert, Index column, float* sums) const;

 private:
  Index offset_of(Index expert, Index column) const;
  void pack_reals(const Tensor& weights, Index expert, std::byte* packed) const;
  void pack_codes(std::span<const Tensor> sources, Index expert, std::byte* packed) const;
  void multiply_in_slabs(const Band& band, const std::byte* panel, float* sums, Index stride) const;

  const simd::Routines* routines_;
  Index depth_;
  Index columns_;
  DType stored_;
  std::optional<quantized::BlockWeights> codes_;  // Of one expert.
  bool rounds_rows_;                              // To 8 bits, which only the file can allow.
};

}  // namespace tandem::cpu
