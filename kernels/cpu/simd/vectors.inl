// What all the routines share. Like them, it is included by routines.cpp once for each instruction set.

#ifndef HWY_REGISTERS  // Before Highway 1.4.
#define HWY_REGISTERS (HWY_ARCH_ARM_A64 || (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) ? 32 : 16)
#endif

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr Floats floats;
constexpr Index lanes = hn::MaxLanes(floats);

HWY_INLINE Vector all(float x) { return hn::Set(floats, x); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(floats, from); }
HWY_INLINE void store(Vector x, float* to) { hn::StoreU(x, floats, to); }

// These touch only the first `count` elements, if that is less than a vector.
HWY_INLINE Vector load(const float* from, Index count) {
  return count >= lanes ? load(from) : hn::LoadN(floats, from, count);
}
HWY_INLINE void store(Vector x, float* to, Index count) {
  count >= lanes ? store(x, to) : hn::StoreN(x, floats, to, count);
}

constexpr bool converts_float16 = (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) || HWY_ARCH_ARM_A64;

template <class Half>
HWY_INLINE Vector load_widened(const std::uint16_t* from) {
  // Where Highway has no instruction for float16, it reads infinity and NaN as numbers.
  if constexpr (std::is_same_v<Half, hwy::float16_t> && !converts_float16) {
    float widened[lanes];
    for (Index i = 0; i < lanes; ++i) widened[i] = from_float16(from[i]);
    return load(widened);
  } else {
    const auto bits = hn::LoadU(hn::Rebind<std::uint16_t, Floats>(), from);
    return hn::PromoteTo(floats, hn::BitCast(hn::Rebind<Half, Floats>(), bits));
  }
}

// These keep a NaN in `x`. Only x86's own instructions do so, and only for their second operand.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
HWY_INLINE Vector at_least(Vector x, float low) { return hn::Max(all(low), x); }
HWY_INLINE Vector at_most(Vector x, float high) { return hn::Min(all(high), x); }
#else
HWY_INLINE Vector at_least(Vector x, float low) { return hn::IfThenElse(hn::Lt(x, all(low)), all(low), x); }
HWY_INLINE Vector at_most(Vector x, float high) { return hn::IfThenElse(hn::Gt(x, all(high)), all(high), x); }
#endif

// `result`, but NaN wherever `x` is.
HWY_INLINE Vector with_nan_of(Vector x, Vector result) { return hn::Or(result, hn::VecFromMask(floats, hn::IsNaN(x))); }

// Where the vector for `index` starts, if the last one steps back so as to end with the `count` elements.
HWY_INLINE Index overlapping(Index index, Index count) { return std::min(index, count - lanes); }

#define TANDEM_UNROLLED _Pragma("GCC unroll 36")
