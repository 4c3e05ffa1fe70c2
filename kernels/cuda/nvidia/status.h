// What a status of CUDA's means to Tandem.
#pragma once

#include <cuda_runtime_api.h>

#include <optional>
#include <string_view>

namespace tandem::cuda {

// Throws unless `status` is success, and leaves no error behind in the runtime. `what` follows "cannot": "copy".
// A GPU whose context a failure has spoilt is lost for the rest of the process. By default it is the current one.
void check(cudaError_t status, std::string_view what, std::optional<int> gpu = {});

// For a status that calls for no exception. Forgets a failure, so that the caller's own checks do not find it.
bool succeeded(cudaError_t status) noexcept;

void refuse_if_lost(int ordinal);

}  // namespace tandem::cuda
