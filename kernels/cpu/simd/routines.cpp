#include "kernels/cpu/simd/routines.h"

#include <sys/auxv.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <numeric>
#include <utility>

#include "base/half.h"

// Beside the architecture's baseline. Vectors of unknown length cannot be kept in arrays, so SVE is left out too.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE2 | HWY_NEON_WITHOUT_AES | HWY_EMU128 | HWY_SCALAR))

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/simd/routines.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace tandem::cpu::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

#include "kernels/cpu/simd/vectors.inl"
#include "kernels/cpu/simd/activation.inl"
#include "kernels/cpu/simd/packing.inl"
#include "kernels/cpu/simd/product_tiles.inl"
#include "kernels/cpu/simd/sparse_product.inl"
#include "kernels/cpu/simd/product.inl"
#include "kernels/cpu/simd/grouped_product.inl"
#include "kernels/cpu/simd/attention.inl"
#include "kernels/cpu/simd/general.inl"
#include "kernels/cpu/simd/window.inl"
#include "kernels/cpu/simd/sliding.inl"
#include "kernels/cpu/simd/winograd.inl"
#include "kernels/cpu/simd/winograd_1d.inl"
// clang-format on

constexpr Routines routines{.lanes = lanes,
                            .panel = panel,
                            .sliding_rows = sliding_rows,
                            .pack = pack<float>,
                            .pack_halves = pack<std::uint16_t>,
                            .interleave = interleave,
                            .combine_panel = combine_panel,
                            .multiply = multiply,
                            .multiply_groups = multiply_groups,
                            .dot_rows = dot_rows,
                            .mix_rows = mix_rows,
                            .extend_softmax = extend_softmax,
                            .exponentiate = exponentiate,
                            .multiply_doubles = multiply_block<double>,
                            .multiply_integers = multiply_block<std::uint64_t>,
                            .depthwise = depthwise,
                            .slide_windows = slide_windows,
                            .convolve_plane = convolve_plane,
                            .maximum = maximum,
                            .transform_weights = transform_weights,
                            .winograd = {{winograd<2, 2>, winograd<2, 4>}, {winograd<4, 2>, winograd<4, 4>}},
                            .winograd_3_taps = winograd_1d<3>,
                            .winograd_4_taps = winograd_1d<4>,
                            .energy_margin = energy_margin,
                            .finish = finish_rows,
                            .activate = activate_rows,
                            .softmax = softmax<false>,
                            .log_softmax = softmax<true>,
                            .normalize = normalize<true>,
                            .normalize_rms = normalize<false>};

}  // namespace
}  // namespace tandem::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem::cpu::simd {
namespace {

std::int64_t supported_targets() {
#if HWY_ARCH_ARM_A64
  // A Highway that was built with an old glibc, as conda-forge's is, never finds this target.
  constexpr std::uint64_t aes_halves_and_dots = 1 << 3 | 1 << 10 | 1 << 20;
  constexpr std::uint64_t i8mm_and_bf16 = 1 << 13 | 1 << 14;
  if ((~getauxval(AT_HWCAP) & aes_halves_and_dots) == 0 && (~getauxval(AT_HWCAP2) & i8mm_and_bf16) == 0)
    return hwy::SupportedTargets() | HWY_NEON_BF16;
#endif
  return hwy::SupportedTargets();
}

}  // namespace

const std::vector<Routines>& supported_routines() {
  static const std::vector<Routines> supported = [] {
    std::map<std::int64_t, Routines> compiled;  // Better targets have lower bits. The baseline is visited twice.
#define TANDEM_LIST(TARGET, NAMESPACE) compiled.emplace(TARGET, NAMESPACE::routines);
    HWY_VISIT_TARGETS(TANDEM_LIST)
#undef TANDEM_LIST
    std::vector<Routines> all;
    for (const auto& [target, routines] : compiled) {
      // Dot products of bytes change only the quantised routines.
      const std::int64_t with_dot_products = target == HWY_AVX3               ? HWY_AVX3_DL
                                             : target == HWY_NEON_WITHOUT_AES ? HWY_NEON_BF16
                                                                              : 0;
      for (const std::int64_t variant : {with_dot_products, target}) {
        const QuantizedRoutines* const quantized = quantized_routines_for(variant);
        if ((supported_targets() & variant) == 0 || quantized == nullptr) continue;
        all.emplace_back(routines).instruction_set = hwy::TargetName(variant);
        all.back().quantized = quantized;
      }
    }
    return all;
  }();
  return supported;
}

}  // namespace tandem::cpu::simd
#endif
