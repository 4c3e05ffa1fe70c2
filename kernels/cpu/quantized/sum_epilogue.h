// What an integer product or convolution can absorb from the calls that follow it.
#pragma once

#include "kernels/cpu/tiled/operands.h"

namespace tandem::cpu::quantized {

using tiled::Index;
using tiled::Slot;

// The epilogue of a product whose result is reals, as if its first call were `op` on constant float32 weights.
std::optional<Epilogue> match_real_epilogue(std::string_view op, const Operand& weights, const Operand& result,
                                            std::span<const Call> rest, Factor factor = Factor::refused);

// In order, each optional but the first: a Cast to float32, a factor that is known only in a run, an Epilogue,
// Quantize, AddDequantized, a clip, and Quantize again.
class SumEpilogue {
 public:
  // Nothing if the group is not of that form. With `may_grow`, it may also end where only more calls would make it so.
  static std::optional<SumEpilogue> match(const Group& group, bool may_grow = false);

  // Adds its operands, which come after the product's own. The output lies with these strides.
  void bind(KernelChoice& choice, const Strides& strides, const simd::Routines& routines);

  // Writes the output from the sums in `block`, which are of the columns from `column`, and start `offset` elements in.
  void apply(Addresses addresses, const simd::Requantization& block, Index column, Index offset) const;

 private:
  bool match_reals(const Call& head, std::span<const Call> calls);
  bool match_codes(const Call& quantize, std::span<const Call> rest, bool may_grow);

  simd::Requantization settings_;  // Those that do not depend on the block.
  Index columns_ = 0;
  Operand factor_;
  Epilogue reals_;
  float output_scale_ = 1;
  Operand addend_;

  const simd::Routines* routines_ = nullptr;
  Slot affine_slot_ = tiled::no_slot;
  Slot factor_slot_ = tiled::no_slot;
  Slot residual_slot_ = tiled::no_slot;
  Slot addend_slot_ = tiled::no_slot;
  bool has_one_factor_ = false;
};

}  // namespace tandem::cpu::quantized
