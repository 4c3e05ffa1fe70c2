// What all the routines share. Like them, it is included by routines.cpp once for each instruction set.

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

// Where the vector for `index` starts, if the last one steps back so as to end with the `count` elements.
HWY_INLINE Index overlapping(Index index, Index count) { return std::min(index, count - lanes); }

#define TANDEM_UNROLLED _Pragma("GCC unroll 36")
