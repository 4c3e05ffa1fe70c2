#include "kernels/cuda/nvidia/module.h"

#include <algorithm>

#include "base/text.h"
#include "kernels/cuda/nvidia/queue.h"

namespace tandem::cuda {
namespace {

// Unless it is raised, a kernel's limit is 48 KiB for its static and its dynamic shared memory together.
void allow_all_shared_memory(cudaKernel_t kernel, const cudaFuncAttributes& attributes, int ordinal) {
  constexpr std::string_view action = "give a kernel its shared memory";
  int most = 0;
  check(cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, ordinal), action);
  const int dynamic = most - static_cast<int>(attributes.sharedSizeBytes);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, dynamic), action);
}

class LoadedModule final : public Module {
 public:
  LoadedModule(int ordinal, const GpuModule& module) : code_(module.code) {
    const DeviceScope scope(ordinal);
    cudaLibrary_t library = nullptr;
    check(cudaLibraryLoadData(&library, code_.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0),
          "load the model's CUDA code");
    library_ = {library,
                [ordinal](cudaLibrary_t old) { release(ordinal, [&] { succeeded(cudaLibraryUnload(old)); }); }};
    for (const GpuModule::Kernel& kernel : module.kernels) {
      const std::string action = concat("load the CUDA kernel ", quote(kernel.name));
      check(cudaLibraryGetKernel(&kernels_.emplace_back(), library, kernel.name.c_str()), action);
      // Loading is lazy. This ends it now, so that code for another GPU fails before any run.
      cudaFuncAttributes attributes{};
      check(cudaFuncGetAttributes(&attributes, kernels_.back()), action);
      if (std::ranges::count(kernel.extents, GpuModule::Extent::shared_bytes) > 0) {
        allow_all_shared_memory(kernels_.back(), attributes, ordinal);
      }
    }
  }

  void launch(std::size_t kernel, const Geometry& geometry, void** parameters, Queue& given) const override {
    const auto& queue = static_cast<CudaQueue&>(given);
    const auto& [grid, block, shared_bytes] = geometry;
    const DeviceScope scope(queue.ordinal());
    check(cudaLaunchKernel(kernels_[kernel], {grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}, parameters,
                           shared_bytes, queue.stream()),
          "launch a kernel");
  }

 private:
  std::string code_;  // It stays for as long as the library, which may be loaded from it lazily.
  std::shared_ptr<CUlib_st> library_;
  std::vector<cudaKernel_t> kernels_;
};

}  // namespace

std::shared_ptr<const Module> load_module(int ordinal, const GpuModule& module) {
  return std::make_shared<LoadedModule>(ordinal, module);
}

}  // namespace tandem::cuda
