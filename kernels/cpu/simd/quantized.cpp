#include "kernels/cpu/simd/quantized.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "base/half.h"

// Those of routines.cpp, and the two that add dot products of bytes to them.
#define HWY_DISABLED_TARGETS \
  (~(HWY_AVX3_DL | HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_BF16 | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR))

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/quantized.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tandem::cpu::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

#include "kernels/cpu/simd/vectors.inl"
#include "kernels/cpu/simd/integer/vectors.inl"
#include "kernels/cpu/simd/integer/bounds.inl"
#include "kernels/cpu/simd/integer/product.inl"
#include "kernels/cpu/simd/integer/depthwise.inl"
#include "kernels/cpu/simd/integer/requantize.inl"
#include "kernels/cpu/simd/integer/block_product.inl"
// clang-format on

constexpr QuantizedRoutines routines{.panel = panel,
                                     .panel_bytes = panel_bytes,
                                     .scratch_bytes = scratch_bytes,
                                     .pack_panel = pack_panel,
                                     .measure = measure,

                                     .multiply = multiply,
                                     .pack_taps = pack_taps,
                                     .depthwise = depthwise,
                                     .requantize = requantize,
                                     .sum_of_codes = sum_of_codes,
                                     .widen_range = widen_range,
                                     .quantize = quantize,
                                     .rounded_row_bytes = rounded_row_bytes,
                                     .round_row = round_row,
                                     .multiply_by_rounded_rows = multiply_by_rounded_rows,
                                     .multiply_by_real_row = multiply_by_real_row,
                                     .dequantize_panel = dequantize_panel};

}  // namespace
}  // namespace tandem::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem::cpu::simd {

const QuantizedRoutines* quantized_routines_for(std::int64_t target) {
  const QuantizedRoutines* found = nullptr;
#define TANDEM_FIND(TARGET, NAMESPACE) found = target == (TARGET) ? &NAMESPACE::routines : found;
  HWY_VISIT_TARGETS(TANDEM_FIND)
#undef TANDEM_FIND
  return found;
}

}  // namespace tandem::cpu::simd
#endif
