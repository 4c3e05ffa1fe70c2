#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <shared_mutex>
#include <string_view>

// What every call to CUDA needs around it: the right device, and a look at its status.
namespace tandem::cuda {

// Throws unless `status` is success, and leaves no error behind in the runtime. `what` follows "cannot": "copy".
// A failure that spoils the current GPU's context retires that GPU for the rest of the process.
void check(cudaError_t status, std::string_view what);

// For a status that calls for no exception. Forgets a failure, so that the caller's own checks do not find it.
bool succeeded(cudaError_t status) noexcept;

// Makes a GPU current on this thread, and then the one that was. Throws if the GPU is retired.
class DeviceScope {
 public:
  explicit DeviceScope(int ordinal);
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;
  ~DeviceScope();

 private:
  int ordinal_;
  int previous_ = 0;
};

// For destructors: calls `free` with the GPU current, retired or not. Freeing may synchronise the whole GPU, which
// would void a capture on any thread, so this waits for all holders of `hold_releases`. `free` must not call it.
void release(int ordinal, const std::function<void()>& free) noexcept;
[[nodiscard]] std::shared_lock<std::shared_mutex> hold_releases();

}  // namespace tandem::cuda
