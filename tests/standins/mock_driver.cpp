// A libcuda.so.1 that lets cuDNN finish a plan with no GPU: it pretends to load the kernels that cuDNN has compiled.
// The build adds every other name that the real one exports, and those answer that the driver is a stub.

#include <cuda.h>

namespace {

char nothing = 0;

}  // namespace

CUresult cuLibraryLoadData(CUlibrary* library, const void* /*code*/, CUjit_option* /*jit_options*/,
                           void** /*jit_values*/, unsigned /*jit_count*/, CUlibraryOption* /*options*/,
                           void** /*values*/, unsigned /*count*/) {
  *library = reinterpret_cast<CUlibrary>(&nothing);
  return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel* kernel, CUlibrary /*library*/, const char* /*name*/) {
  *kernel = reinterpret_cast<CUkernel>(&nothing);
  return CUDA_SUCCESS;
}

CUresult cuLibraryUnload(CUlibrary /*library*/) { return CUDA_SUCCESS; }

CUresult cuGetErrorName(CUresult /*error*/, const char** text) {
  *text = "the driver is a mock";
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) { return cuGetErrorName(error, text); }
