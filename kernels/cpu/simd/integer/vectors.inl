// What the routines for quantised tensors share.

using Integers = hn::RebindToSigned<Floats>;
using Shorts = hn::Repartition<std::int16_t, Floats>;
using Bytes = hn::Repartition<std::uint8_t, Floats>;
using SignedBytes = hn::Repartition<std::int8_t, Floats>;
using Sums = hn::Vec<Integers>;
constexpr Integers integers;
constexpr Shorts shorts;
constexpr Bytes bytes;
constexpr SignedBytes signed_bytes;

constexpr int tile_rows = 4;
constexpr int tile_vectors = 2;
constexpr Index panel = tile_vectors * lanes;
constexpr Index step_bytes = step_depth * panel;
static_assert(panel <= widest_panel);

// Elsewhere, the exact dot product is no slower.
#define TANDEM_HAS_FAST_SHORT_SUMS (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3)
constexpr bool has_fast_short_sums = TANDEM_HAS_FAST_SHORT_SUMS;

// Four codes, in every lane.
HWY_INLINE hn::Vec<Bytes> repeated_step(const void* codes) {
  float bits = 0;
  std::memcpy(&bits, codes, sizeof bits);
  return hn::BitCast(bytes, all(bits));
}

HWY_INLINE Sums total_of_pairs(hn::Vec<Shorts> pairs) {
  return hn::WidenMulPairwiseAdd(integers, pairs, hn::Set(shorts, 1));
}

// GCC would copy each sum to another register and back, in every step.
HWY_INLINE void accumulate(Sums& sums, Sums more) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm("vpaddd %1, %0, %0" : "+v"(sums.raw) : "v"(more.raw));
#else
  sums = hn::Add(sums, more);
#endif
}

// Keeps the compiler from reordering a tile's sums, for which it would run out of registers.
template <class V>
HWY_INLINE void settle([[maybe_unused]] V& sums) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  asm volatile("" : "+v"(sums.raw));
#endif
}

template <int Rows>
HWY_INLINE void store_sums(const Sums (&sums)[Rows][tile_vectors], std::int32_t* to) {
  TANDEM_UNROLLED
  for (int i = 0; i < Rows * tile_vectors; ++i)
    hn::StoreU(sums[i / tile_vectors][i % tile_vectors], integers, to + i * lanes);
}
