// What nvcc adds to C++, so that the host's compiler takes device code unchanged. Include it after all other headers,
// and just before that code.
#pragma once

#include <cuda_fp16.h>

#include <cstring>

#include "tests/standins/cudart/fibers.h"
#include "tests/standins/cudart/machine.h"

// NOLINTBEGIN(bugprone-reserved-identifier)
#undef __global__
#undef __device__
#undef __host__
#undef __shared__
#undef __launch_bounds__
#undef __grid_constant__
#define __global__
#define __device__
#define __host__
#define __shared__ thread_local  // A block's fibers share one thread of the host.
#define __launch_bounds__(...)
#define __grid_constant__

// Portable code then takes the branches that it takes on a GPU.
#define __CUDACC__
#define __CUDA_ARCH__ 900

#define threadIdx (tandem::standin::position().thread)
#define blockIdx (tandem::standin::position().block)
#define blockDim (tandem::standin::position().block_size)
#define gridDim (tandem::standin::position().grid_size)
#define __syncthreads() tandem::standin::wait_for_block(__LINE__)

template <class T>
T __shfl_sync(unsigned mask, T value, int lane) {
  if (mask != ~0U) tandem::standin::violation("a shuffle within part of a warp is not modelled");
  std::uint64_t bits = 0;
  static_assert(sizeof value <= sizeof bits);
  std::memcpy(&bits, &value, sizeof value);
  bits = tandem::standin::exchange_in_warp(bits, lane);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, tandem::standin::lane() + distance);
}
// NOLINTEND(bugprone-reserved-identifier)

// A kernel with C linkage declares its dynamic shared memory by this name.
extern "C" {
inline thread_local float dynamic_shared[tandem::standin::largest_shared_bytes / sizeof(float)];
}
