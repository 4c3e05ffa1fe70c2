#include "kernels/cuda/nvidia/status.h"

#include <tandem/device_id.h>
#include <tandem/error.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <mutex>

#include "base/text.h"

namespace tandem::cuda {
namespace {

// After one of these, every call on the context fails.
constexpr std::array sticky_errors = {
    cudaErrorAssert,           cudaErrorContained,          cudaErrorECCUncorrectable,    cudaErrorHardwareStackError,
    cudaErrorIllegalAddress,   cudaErrorIllegalInstruction, cudaErrorInvalidAddressSpace, cudaErrorInvalidPc,
    cudaErrorLaunchFailure,    cudaErrorLaunchTimeout,      cudaErrorMisalignedAddress,   cudaErrorNvlinkUncorrectable,
    cudaErrorTensorMemoryLeak, cudaErrorExternalDevice,     cudaErrorMpsClientTerminated,
};

struct Process {
  std::atomic<bool> any_lost = false;
  std::mutex mutex;
  std::map<int, std::string> lost;  // The first failure of each.
};

// Never destroyed, because a Model may be a static of the caller's.
Process& process() {
  static auto* const state = new Process;
  return *state;
}

std::string name_of(int ordinal) { return to_string(DeviceId{DeviceType::cuda, ordinal}); }

int current_ordinal() {
  int ordinal = 0;
  succeeded(cudaGetDevice(&ordinal));
  return ordinal;
}

}  // namespace

void refuse_if_lost(int ordinal) {
  if (!process().any_lost) return;
  const std::lock_guard lock(process().mutex);
  const auto found = process().lost.find(ordinal);
  if (found == process().lost.end()) return;
  throw Error({.code = ErrorCode::device_failure,
               .where = name_of(ordinal),
               .cause = concat("the GPU is lost, after a failure that CUDA cannot recover from: ", found->second),
               .mend = "restart the process; compute-sanitizer can name the kernel at fault"});
}

bool succeeded(cudaError_t status) noexcept {
  if (status != cudaSuccess) cudaGetLastError();
  return status == cudaSuccess;
}

void check(cudaError_t status, std::string_view what, std::optional<int> gpu) {
  if (succeeded(status)) return;
  const int ordinal = gpu ? *gpu : current_ordinal();
  const std::string cause =
      concat("cannot ", what, ": ", cudaGetErrorString(status), " (", cudaGetErrorName(status), ")");
  if (std::ranges::count(sticky_errors, status) > 0) {
    const std::lock_guard lock(process().mutex);
    process().lost.emplace(ordinal, cause);
    process().any_lost = true;
  }
  refuse_if_lost(ordinal);
  Error::Fields fields{.code = ErrorCode::device_failure, .where = name_of(ordinal), .cause = cause};
  if (status == cudaErrorMemoryAllocation) {
    fields.code = ErrorCode::out_of_memory;
    fields.mend = "free some memory, or use smaller inputs";
  } else if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion) {
    fields.mend = "build Tandem with this GPU's architecture in CMAKE_CUDA_ARCHITECTURES";
  }
  throw Error(std::move(fields));
}

}  // namespace tandem::cuda
