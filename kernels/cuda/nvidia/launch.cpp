#include "kernels/cuda/nvidia/launch.h"

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "kernels/cuda/nvidia/queue.h"

namespace tandem::cuda {
namespace {

using portable::Index;

// Enough to fill any GPU many times over. Beyond it, each thread takes several indices.
constexpr Index most_blocks = 1 << 16;

// With fewer threads than this, a GPU mostly waits for memory.
constexpr Index busy_threads = 1 << 15;

// How many threads share each index of a pass.
int team_for(const portable::Pass& pass) {
  const auto* reduce = std::get_if<portable::Reduce>(&pass.functor);
  if (reduce == nullptr || reduce->terms < warp_team) return 1;
  // Neighbouring threads should read neighbouring elements, unless too few threads would be left.
  const bool outputs_are_nearer = std::abs(reduce->kept.strides[0]) < std::abs(reduce->reduced.strides[0]);
  if (outputs_are_nearer && pass.count >= busy_threads) return 1;
  return reduce->terms >= block_team && pass.count < busy_threads / warp_team ? block_team : warp_team;
}

struct Grid {
  const void* kernel;
  unsigned blocks;
  unsigned threads;
};

Grid grid_for(const portable::Pass& pass) {
  const int team = team_for(pass);
  const int threads = std::max(team, block_threads);
  const Index blocks = std::min((pass.count - 1) / (threads / team) + 1, most_blocks);
  return {team == 1 ? each_index_kernel(pass.functor.index()) : reduce_in_teams_kernel(team),
          static_cast<unsigned>(blocks), static_cast<unsigned>(threads)};
}

// The fault flag is in pinned memory, which some systems map at another address on the GPU.
void map_fault_flag(portable::Arrays& functor, Addresses addresses) {
  for (portable::Array& array : functor.arrays) {
    if (!array || array.address + 1 != std::ssize(addresses)) continue;
    void* mapped = nullptr;
    check(cudaHostGetDevicePointer(&mapped, array.data, 0), "reach a flag in pinned memory");
    array.data = static_cast<std::byte*>(mapped);
  }
}

void launch(const portable::Pass& pass, Addresses addresses, cudaStream_t stream) {
  const Grid grid = grid_for(pass);
  const auto start = [&](const auto& functor) {
    auto bound = portable::bind(functor, addresses);
    map_fault_flag(bound, addresses);
    Index count = pass.count;
    void* arguments[] = {&bound, &count};
    check(cudaLaunchKernel(grid.kernel, dim3(grid.blocks), dim3(grid.threads), arguments, 0, stream), "launch a kernel");
  };
  std::visit(start, pass.functor);
}

}  // namespace

Kernel kernel_of(const std::vector<portable::Pass>& passes) {
  return [shared = std::make_shared<const std::vector<portable::Pass>>(passes)](Queue& given) -> Launch {
    return [shared, &queue = static_cast<CudaQueue&>(given)](Addresses addresses) {
      const DeviceScope scope(queue.ordinal());
      for (const portable::Pass& pass : *shared) launch(pass, addresses, queue.stream());
    };
  };
}

}  // namespace tandem::cuda
