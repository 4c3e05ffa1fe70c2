#include "kernels/cuda/nvidia/libraries.h"

#include <cublasLt.h>
#include <cudnn.h>
#include <dlfcn.h>
#include <nvrtc.h>

#include <filesystem>

#include "base/text.h"
#include "kernels/cuda/nvidia/status.h"

namespace tandem::cuda {
namespace {

template <class Function>
std::filesystem::path file_of(Function* function) {
  Dl_info info{};
  return dladdr(reinterpret_cast<const void*>(function), &info) != 0 ? info.dli_fname : "";
}

// From 13000, and from 91900.
std::string cuda_version(std::size_t number) { return concat(number / 1000, '.', number % 1000 / 10); }
std::string library_version(std::size_t number) {
  return concat(number / 10000, '.', number % 10000 / 100, '.', number % 100);
}

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  nvrtcVersion(&major, &minor);
  return concat(major, '.', minor);
}

}  // namespace

void prepare_libraries() {
  // The builds for CUDA 12 and 13 have one name, so the process has whichever it loaded first. The version
  // needs no check of its own: the name fixes the major one, and the frontend adapts to the minor.
  if (const std::size_t built_for = cudnnGetCudartVersion(); built_for / 1000 != CUDART_VERSION / 1000) {
    throw Error(
        {.code = ErrorCode::device_unavailable,
         .cause = concat("cuDNN ", library_version(cudnnGetVersion()), " in ",
                         printable(file_of(cudnnGetVersion).string()), " is for CUDA ", cuda_version(built_for)),
         .mend = concat("use cuDNN's build for CUDA ", CUDART_VERSION / 1000,
                        ", also in whatever else this process loads, such as PyTorch")});
  }
  // NVRTC opens this by its bare name, and pip's copy has no search path. If it is missing, plans say what they lose.
  [[maybe_unused]] static void* const builtins =
      dlopen(file_of(nvrtcVersion).replace_filename("libnvrtc-builtins.so." + nvrtc_version()).c_str(), RTLD_NOW);
}

std::string describe_libraries() {
  int runtime = 0;
  succeeded(cudaRuntimeGetVersion(&runtime));
  const auto entry = [](std::string_view name, const std::string& version, auto* function) {
    return concat(name, ' ', version, " (", printable(file_of(function).string()), ')');
  };
  return join(std::vector{entry("CUDA", cuda_version(runtime), cudaRuntimeGetVersion),
                          entry("cuBLASLt", library_version(cublasLtGetVersion()), cublasLtGetVersion),
                          entry("cuDNN", library_version(cudnnGetVersion()), cudnnGetVersion),
                          entry("NVRTC", nvrtc_version(), nvrtcVersion)});
}

}  // namespace tandem::cuda
