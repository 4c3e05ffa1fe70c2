#include "kernels/cuda/nvidia/status.h"

#include <tandem/device_id.h>
#include <tandem/error.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <mutex>

#include "graph/text.h"

namespace tandem::cuda {
namespace {

// After one of these, every call on the context fails.
constexpr std::array sticky_errors = {
    cudaErrorAssert,           cudaErrorContained,          cudaErrorECCUncorrectable,    cudaErrorHardwareStackError,
    cudaErrorIllegalAddress,   cudaErrorIllegalInstruction, cudaErrorInvalidAddressSpace, cudaErrorInvalidPc,
    cudaErrorLaunchFailure,    cudaErrorLaunchTimeout,      cudaErrorMisalignedAddress,   cudaErrorNvlinkUncorrectable,
    cudaErrorTensorMemoryLeak,
};

struct Process {
  std::atomic<bool> any_retired = false;
  std::mutex retiring;
  std::map<int, std::string> retired;  // The first failure of each.
  std::shared_mutex releasing;
};

// Never destroyed, because a Model may be a static of the caller's.
Process& process() {
  static auto* const state = new Process;
  return *state;
}

std::string name_of(int ordinal) { return to_string(DeviceId{DeviceType::cuda, ordinal}); }

void refuse_if_retired(int ordinal) {
  if (!process().any_retired) return;
  const std::lock_guard lock(process().retiring);
  const auto found = process().retired.find(ordinal);
  if (found == process().retired.end()) return;
  throw Error({.code = ErrorCode::device_failure,
               .where = name_of(ordinal),
               .cause = concat("the GPU is retired, after a failure that CUDA cannot recover from: ", found->second),
               .mend = "restart the process; compute-sanitizer can name the kernel at fault"});
}

}  // namespace

bool succeeded(cudaError_t status) noexcept {
  if (status != cudaSuccess) cudaGetLastError();
  return status == cudaSuccess;
}

void check(cudaError_t status, std::string_view what) {
  if (succeeded(status)) return;
  int ordinal = 0;
  succeeded(cudaGetDevice(&ordinal));
  const std::string cause =
      concat("cannot ", what, ": ", cudaGetErrorString(status), " (", cudaGetErrorName(status), ")");
  if (std::ranges::count(sticky_errors, status) > 0) {
    const std::lock_guard lock(process().retiring);
    process().retired.emplace(ordinal, cause);
    process().any_retired = true;
  }
  refuse_if_retired(ordinal);
  Error::Fields fields{.code = ErrorCode::device_failure, .where = name_of(ordinal), .cause = cause};
  if (status == cudaErrorMemoryAllocation) {
    fields.code = ErrorCode::out_of_memory;
    fields.mend = "free some memory, or use smaller inputs";
  } else if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion) {
    fields.mend = "build Tandem with this GPU's architecture in CMAKE_CUDA_ARCHITECTURES";
  }
  throw Error(std::move(fields));
}

DeviceScope::DeviceScope(int ordinal) : ordinal_(ordinal) {
  refuse_if_retired(ordinal);
  check(cudaGetDevice(&previous_), "find the current GPU");
  // Also when it is current already: a new thread has no context until this call, and cuDNN needs one.
  const cudaError_t status = cudaSetDevice(ordinal);
  if (status != cudaSuccess) check(status, concat("select ", name_of(ordinal)));
}

DeviceScope::~DeviceScope() {
  if (previous_ != ordinal_) succeeded(cudaSetDevice(previous_));
}

void release(int ordinal, const std::function<void()>& free) noexcept {
  const std::lock_guard lock(process().releasing);
  int previous = ordinal;
  succeeded(cudaGetDevice(&previous));
  succeeded(cudaSetDevice(ordinal));
  free();
  if (previous != ordinal) succeeded(cudaSetDevice(previous));
}

std::shared_lock<std::shared_mutex> hold_releases() { return std::shared_lock(process().releasing); }

}  // namespace tandem::cuda
