#include <cxxabi.h>

#include <cstdlib>

#include "tests/standins/cudart/twins.h"

namespace tandem::standin {
namespace {

// By the address of the host function that stands for each kernel, which also serves as its cudaKernel_t.
std::map<const void*, std::string>& kernel_names() {
  static auto& names = *new std::map<const void*, std::string>;
  return names;
}

const std::string& name_of(const void* kernel) {
  const auto found = kernel_names().find(kernel);
  require(found != kernel_names().end(), "this function is not a kernel");
  return found->second;
}

bool fits(dim3 size, dim3 most) {
  return size.x > 0 && size.y > 0 && size.z > 0 && size.x <= most.x && size.y <= most.y && size.z <= most.z;
}

// What stands between <<< and >>>.
struct Configuration {
  dim3 grid;
  dim3 block;
  std::size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};

thread_local Configuration configuration;

}  // namespace

std::string demangled(const char* name) {
  const std::unique_ptr<char, void (*)(void*)> text(abi::__cxa_demangle(name, nullptr, nullptr, nullptr), std::free);
  return text ? text.get() : name;
}

cudaError_t launch_kernel(const KernelLaunch& launch, cudaStream_t stream) {
  Work work;
  const cudaError_t status = api(launch.name, [&] {
    require(fits(launch.grid, {0x7fffffff, 65535, 65535}), "the grid is empty or too large");
    require(fits(launch.block, {1024, 1024, 64}) && launch.block.x * launch.block.y * launch.block.z <= 1024,
            "the block is empty or too large");
    require(launch.shared_bytes <= launch.most_shared_bytes, "there is not that much shared memory");
    work = twin_of(launch);
  });
  return status != cudaSuccess ? status : enqueue(stream, work.name, std::move(work.touches), std::move(work.run));
}

}  // namespace tandem::standin

using namespace tandem::standin;

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments, std::size_t shared_bytes,
                             cudaStream_t stream) {
  KernelLaunch launch{"", grid, block, arguments, shared_bytes};
  const cudaError_t status = api(__func__, [&] {
    const bool is_loaded = machine().loaded_kernels.all().contains(kernel_handle(kernel));
    launch.name = is_loaded ? machine().loaded_kernels.at(kernel_handle(kernel)).name : name_of(kernel);
    if (is_loaded) launch.most_shared_bytes = machine().loaded_kernels.at(kernel_handle(kernel)).most_shared_bytes;
  });
  return status != cudaSuccess ? status : launch_kernel(launch, stream);
}

// NOLINTBEGIN(bugprone-reserved-identifier): these are the hooks that nvcc's code calls.
extern "C" {

void** __cudaRegisterFatBinary(void* binary) { return static_cast<void**>(binary); }
void __cudaRegisterFatBinaryEnd(void** /*binary*/) {}
void __cudaUnregisterFatBinary(void** /*binary*/) {}
char __cudaInitModule(void** /*binary*/) { return 1; }

// The host can reach a device variable only through calls that are not modelled.
void __cudaRegisterVar(void**, char*, char*, const char*, int, std::size_t, int, int) {}

void __cudaRegisterFunction(void**, const char* kernel, char*, const char* name, int, uint3*, uint3*, dim3*, dim3*,
                            int*) {
  api(__func__, [&] { kernel_names()[kernel] = demangled(name); });
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, std::size_t shared_bytes, cudaStream_t stream) {
  configuration = {grid, block, shared_bytes, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, std::size_t* shared_bytes, void* stream) {
  *grid = configuration.grid;
  *block = configuration.block;
  *shared_bytes = configuration.shared_bytes;
  *static_cast<cudaStream_t*>(stream) = configuration.stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(cudaKernel_t* handle, const void* kernel) {
  *handle = kernel_handle(kernel);
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(cudaKernel_t kernel, dim3 grid, dim3 block, void** arguments, std::size_t shared_bytes,
                               cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
}
}
// NOLINTEND(bugprone-reserved-identifier)
