// An NVRTC that compiles nothing. The stand-in for cuDNN never runs a kernel, and compiling one takes seconds.
// That the kernels do compile is for tests/cudnn to show, with the real NVRTC.

#include <cuda.h>
#include <dlfcn.h>
#include <nvrtc.h>

#include <cstdlib>
#include <string>

namespace {

constexpr std::string_view code = "not compiled";

// As pip's copy, it cannot find its builtins unless something has loaded them.
nvrtcResult compile() {
  const std::string builtins =
      "libnvrtc-builtins.so." + std::to_string(CUDA_VERSION / 1000) + '.' + std::to_string(CUDA_VERSION % 1000 / 10);
  const bool has_them = dlopen(builtins.c_str(), RTLD_NOW | RTLD_NOLOAD) != nullptr;
  return has_them && std::getenv("TANDEM_STANDIN_NO_BUILTINS") == nullptr ? NVRTC_SUCCESS
                                                                          : NVRTC_ERROR_BUILTIN_OPERATION_FAILURE;
}

nvrtcResult give_size(std::size_t* size) {
  *size = code.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult give_text(char* text) {
  text[code.copy(text, code.size())] = '\0';
  return NVRTC_SUCCESS;
}

}  // namespace

nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = CUDA_VERSION / 1000;
  *minor = CUDA_VERSION % 1000 / 10;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* /*source*/, const char* /*name*/,
                               int /*header_count*/, const char* const* /*headers*/, const char* const* /*names*/) {
  static char nothing = 0;
  *program = reinterpret_cast<nvrtcProgram>(&nothing);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram /*program*/, int /*option_count*/, const char* const* /*options*/) {
  return compile();
}

// The private entry point that cuDNN compiles through.
extern "C" nvrtcResult __nvrtcCPEx() { return compile(); }  // NOLINT(bugprone-reserved-identifier)

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* /*program*/) { return NVRTC_SUCCESS; }
const char* nvrtcGetErrorString(nvrtcResult /*result*/) { return "NVRTC is a stand-in"; }

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram /*program*/, std::size_t* size) { return give_size(size); }
nvrtcResult nvrtcGetCUBIN(nvrtcProgram /*program*/, char* text) { return give_text(text); }
nvrtcResult nvrtcGetPTXSize(nvrtcProgram /*program*/, std::size_t* size) { return give_size(size); }
nvrtcResult nvrtcGetPTX(nvrtcProgram /*program*/, char* text) { return give_text(text); }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram /*program*/, std::size_t* size) { return give_size(size); }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram /*program*/, char* text) { return give_text(text); }
