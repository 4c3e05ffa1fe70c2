// Plain loops, compiled both for the architecture's baseline and for AVX2, and chosen between at run time.
#pragma once

#include <cstdint>
#include <type_traits>

// AddressSanitizer's build has only the baseline, which halves its time to compile and gets that code tested too.
#if defined(__x86_64__) && !defined(__SANITIZE_ADDRESS__)
#define TANDEM_AVX2 gnu::target("avx2,fma,f16c")
#endif

namespace tandem::portable {

#ifdef TANDEM_AVX2
extern const bool has_avx2;

template <class Work>
[[TANDEM_AVX2, gnu::flatten]] auto with_avx2(Work work) {
  return work();
}

extern const bool has_avx512;

template <class Work>
[[gnu::target("avx512f,avx512vl,avx512dq,avx512bw,fma,f16c"), gnu::flatten]] auto with_avx512(Work work) {
  return work();
}
#endif

// Calls `work`, with all that it calls inlined. It should capture by value: a store of bytes might change a reference.
template <class Work>
[[gnu::flatten]] auto vectorized(Work work) {
#ifdef TANDEM_AVX2
  if (has_avx2) return with_avx2(work);
#endif
  return work();
}

// Calls body(i) for each i below `length`. No call may depend on another.
template <class Body>
void for_each_lane(std::int64_t length, Body body) {
  vectorized([=] {
#pragma omp simd
    for (std::int64_t i = 0; i < length; ++i) body(i);
  });
}

// The same for a body with so much arithmetic that it is worth compiling for AVX-512 too.
template <class Body>
void for_each_heavy_lane(std::int64_t length, Body body) {
#ifdef TANDEM_AVX2
  if (has_avx512) {
    return with_avx512([=] {
#pragma omp simd simdlen(16)
      for (std::int64_t i = 0; i < length; ++i) body(i);
    });
  }
#endif
  for_each_lane(length, body);
}

template <class Test>
bool all_lanes(std::int64_t length, Test test) {
  return vectorized([=] {
    int failed = 0;
    for (std::int64_t i = 0; i < length; ++i) failed |= static_cast<int>(!test(i));
    return failed == 0;
  });
}

// Calls work(number), with 1 and 2 as constants. Loops with such a stride vectorise, and of such a length unroll.
template <class Work>
void with_small_constant(std::int64_t number, const Work& work) {
  if (number == 1) return work(std::integral_constant<std::int64_t, 1>{});
  if (number == 2) return work(std::integral_constant<std::int64_t, 2>{});
  work(number);
}

}  // namespace tandem::portable
