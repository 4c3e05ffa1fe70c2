// All of Tandem's own device code. launch.h has the contract of each kernel.

#include <cub/block/block_reduce.cuh>
#include <cub/warp/warp_reduce.cuh>

#include "kernels/cuda/nvidia/launch.h"
#include "kernels/cuda/nvidia/wide_chain.h"

namespace tandem::cuda {

using portable::Index;

// Functors index their own members at run time. Without __grid_constant__, each thread would first copy them.
template <class F>
__global__ void __launch_bounds__(block_threads) each_index(const __grid_constant__ F functor, Index count) {
  const Index step = Index{gridDim.x} * block_threads;
  for (Index index = Index{blockIdx.x} * block_threads + threadIdx.x; index < count; index += step) functor(index);
}

template <int Size>
struct Threads;

template <>
struct Threads<warp_team> {
  static constexpr int size = warp_team;
  static constexpr int block = block_threads;
  __device__ int member() const { return threadIdx.x % size; }

  template <class T, class Combine>
  __device__ T join(T part, const Combine& combine) const {
    using Reduction = cub::WarpReduce<T>;
    __shared__ typename Reduction::TempStorage storage[block / size];
    const T whole = Reduction(storage[threadIdx.x / size]).Reduce(part, combine);
    __syncwarp();  // The next join uses the storage again.
    return __shfl_sync(0xffffffff, whole, 0);
  }
};

template <>
struct Threads<block_team> {
  static constexpr int size = block_team;
  static constexpr int block = block_team;
  __device__ int member() const { return threadIdx.x; }

  template <class T, class Combine>
  __device__ T join(T part, const Combine& combine) const {
    using Reduction = cub::BlockReduce<T, size>;
    __shared__ typename Reduction::TempStorage storage;
    __shared__ T shared;
    const T whole = Reduction(storage).Reduce(part, combine);
    if (threadIdx.x == 0) shared = whole;
    __syncthreads();
    const T result = shared;
    __syncthreads();  // The next join writes both again.
    return result;
  }
};

// A team's threads have one index, so they take every branch together.
template <int Team>
__global__ void __launch_bounds__(Threads<Team>::block)
    reduce_in_teams(const __grid_constant__ portable::Reduce reduce, Index count) {
  constexpr int teams = Threads<Team>::block / Team;
  const Index step = Index{gridDim.x} * teams;
  for (Index index = Index{blockIdx.x} * teams + threadIdx.x / Team; index < count; index += step) {
    reduce(index, Threads<Team>{});
  }
}

template <class... F>
const void* each_index_among(const std::variant<F...>* /*functor*/, std::size_t alternative) {
  const void* const kernels[] = {reinterpret_cast<const void*>(&each_index<F>)...};
  return kernels[alternative];
}

const void* each_index_kernel(std::size_t alternative) {
  return each_index_among(static_cast<const portable::Functor*>(nullptr), alternative);
}

const void* wide_chain_kernel() { return reinterpret_cast<const void*>(&each_index<WideChain>); }

const void* reduce_in_teams_kernel(int team) {
  return team == warp_team ? reinterpret_cast<const void*>(&reduce_in_teams<warp_team>)
                           : reinterpret_cast<const void*>(&reduce_in_teams<block_team>);
}

}  // namespace tandem::cuda
