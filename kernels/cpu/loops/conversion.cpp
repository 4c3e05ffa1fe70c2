#include "kernels/cpu/loops/conversion.h"

#include <cstring>

#include "base/reals.h"
#include "kernels/cpu/loops/blocks.h"

#ifdef TANDEM_AVX2
#include <immintrin.h>
#endif

namespace tandem::portable {

#ifdef TANDEM_AVX2
const bool has_avx512 = [] {
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
}();

const bool has_avx2 = [] {
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c");
}();
#endif

namespace {

#ifdef TANDEM_AVX2
// These two take whole vectors, and return how many elements those held.
[[TANDEM_AVX2]] Index widen_by_f16c(const std::uint16_t* from, float* to, Index length) {
  Index i = 0;
  for (; i + 8 <= length; i += 8) {
    _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from + i))));
  }
  return i;
}

[[TANDEM_AVX2]] Index narrow_by_f16c(const float* from, std::uint16_t* to, Index length) {
  Index i = 0;
  for (; i + 8 <= length; i += 8) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to + i), halves);
  }
  return i;
}
#endif

void widen_reals(DType dtype, const std::uint16_t* from, float* to, Index length) {
  if (dtype == DType::bfloat16) return for_each_lane(length, [=](Index i) { to[i] = from_bfloat16(from[i]); });
  Index i = 0;
#ifdef TANDEM_AVX2
  if (has_avx2) i = widen_by_f16c(from, to, length);
#endif
  for (; i < length; ++i) to[i] = from_float16(from[i]);
}

void narrow_reals(DType dtype, const float* from, std::uint16_t* to, Index length) {
  if (dtype == DType::bfloat16) return for_each_lane(length, [=](Index i) { to[i] = to_bfloat16(from[i]); });
  Index i = 0;
#ifdef TANDEM_AVX2
  if (has_avx2) i = narrow_by_f16c(from, to, length);
#endif
  for (; i < length; ++i) to[i] = to_float16(from[i]);
}

// One of the two types is a 16-bit real.
void convert_through_floats(DType from, const std::byte* source, DType to, std::byte* target, Index length) {
  if (to == DType::float32) {
    return widen_reals(from, reinterpret_cast<const std::uint16_t*>(source), reinterpret_cast<float*>(target), length);
  }
  if (from == DType::float32) {
    return narrow_reals(to, reinterpret_cast<const float*>(source), reinterpret_cast<std::uint16_t*>(target), length);
  }
  float floats[staged_length];
  for (Index done = 0; done < length; done += staged_length) {
    const Index part = std::min(staged_length, length - done);
    convert_block(from, source + done * size_of(from), DType::float32, floats, part);
    convert_block(DType::float32, floats, to, target + done * size_of(to), part);
  }
}

// A bool in memory is a byte, of which any but 0 is true.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;

template <class From, class To>
void convert_typed(const void* source, void* target, Index length) {
  const auto* from = static_cast<const Stored<From>*>(source);
  auto* to = static_cast<Stored<To>*>(target);
  if constexpr (std::is_same_v<From, bool> || std::is_same_v<To, bool>) {
    for_each_lane(length, [=](Index i) { to[i] = from[i] != 0 ? 1 : 0; });
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    // Vectors convert only to 32 bits.
    if (all_lanes(length, [=](Index i) { return std::fabs(from[i]) < From{0x1p31}; })) {
      return for_each_lane(length, [=](Index i) { to[i] = static_cast<To>(static_cast<std::int32_t>(from[i])); });
    }
    for (Index i = 0; i < length; ++i) to[i] = convert<To>(from[i]);
  } else {
    for_each_lane(length, [=](Index i) { to[i] = static_cast<To>(from[i]); });  // NOLINT(bugprone-signed-char-misuse)
  }
}

}  // namespace

void convert_block(DType from, const void* source, DType to, void* target, Index length) {
  if (from == to && from != DType::boolean) {
    if (source != target) std::memcpy(target, source, length * size_of(to));
    return;
  }
  if (is_16_bit_real(from) || is_16_bit_real(to)) {
    return convert_through_floats(from, static_cast<const std::byte*>(source), to, static_cast<std::byte*>(target),
                                  length);
  }
  with_element_type(from, [&]<class From>(From) {
    with_element_type(to, [&]<class To>(To) { convert_typed<ValueOf<From>, ValueOf<To>>(source, target, length); });
  });
}

}  // namespace tandem::portable
