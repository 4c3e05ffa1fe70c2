// Reads and writes strided arrays in blocks, for the CPU's vectorised forms of the portable kernels.
// A block is a short run of consecutive elements of the type that a loop computes in. Arrays of any type and layout
// are read into blocks and written from them, so a loop needs no case for either.
#pragma once

#include "kernels/cpu/loops/conversion.h"
#include "kernels/cpu/loops/loops.h"
#include "kernels/cpu/loops/vectorized.h"

namespace tandem::portable {

// A few blocks fit in the first-level cache together.
inline constexpr Index block_bytes = 4096;

template <class T>
inline constexpr Index block_length = block_bytes / sizeof(T);

// The elements that a buffer between two steps holds, whatever their type.
constexpr Index staged_length = block_length<double>;

// A shorter run is not worth a loop of its own.
inline constexpr Index least_run = 16;

inline bool is_constant(const Walk& walk) { return walk.rank == 1 && walk.strides[0] == 0; }

// Gives walk(i) for `length` indices from `begin` on.
void list_places(const Walk& walk, Index begin, Index length, Index* places);

// The next three are called from many loops, and are too large to be inlined with the rest of those.

// The elements origin + walk(i) of `array`, for `length` indices from `begin` on, as the type `to`. They stay where
// they are if they form a block already, and otherwise go to `buffer`.
[[gnu::noinline]] const void* fetch(const Array& array, Index origin, const Walk& walk, Index begin, Index length,
                                    DType to, void* buffer);

// The same for the elements first + i * stride.
[[gnu::noinline]] const void* fetch_run(const Array& array, Index first, Index stride, Index length, DType to,
                                        void* buffer);

// Writes a block to the elements first + i * stride.
[[gnu::noinline]] void put_run(const Array& array, Index first, Index stride, Index length, DType from,
                               const void* block);

template <class T>
const T* fetch(const Array& array, Index origin, const Walk& walk, Index begin, Index length, T* buffer) {
  return static_cast<const T*>(fetch(array, origin, walk, begin, length, dtype_of<T>(), buffer));
}

template <class T>
const T* fetch_run(const Array& array, Index first, Index stride, Index length, T* buffer) {
  if (stride == 1 && array.dtype == dtype_of<T>()) return array.as<T>() + first;
  return static_cast<const T*>(fetch_run(array, first, stride, length, dtype_of<T>(), buffer));
}

template <class T>
void put_run(const Array& array, Index first, Index stride, Index length, const T* block) {
  put_run(array, first, stride, length, dtype_of<T>(), block);
}

// Calls `work` with a zero of the narrowest type that the loops are compiled for and that holds all of `dtype`.
template <class Work>
auto with_lanes(DType dtype, const Work& work) {
  switch (dtype) {
    case DType::float32:
    case DType::float16:
    case DType::bfloat16:
      return work(float{});
    case DType::float64:
      return work(double{});
    case DType::boolean:
    case DType::uint8:
      return work(std::uint8_t{});
    case DType::int8:
      return work(std::int8_t{});
    case DType::int16:
    case DType::uint16:
    case DType::int32:
      return work(std::int32_t{});
    case DType::uint64:
      return work(std::uint64_t{});
    default:
      return work(std::int64_t{});
  }
}

}  // namespace tandem::portable
