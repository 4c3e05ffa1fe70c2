// Code that is loaded while the program runs. It must be PTX, of which only the names of the entries are read, and the
// size of the first shared array in each. What runs is the same source, compiled for the host.

#include "tests/standins/cudart/kernels.h"

using namespace tandem::standin;

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption* /*jit_options*/,
                                void** /*jit_values*/, unsigned jit_count, cudaLibraryOption* /*options*/,
                                void** /*values*/, unsigned count) {
  return api(__func__, [&] {
    require(jit_count == 0 && count == 0, "options are not modelled");
    const std::string text = static_cast<const char*>(code);
    if (text.find(".version") == std::string::npos) throw Failure{cudaErrorInvalidPtx};
    *library = machine().libraries.add(text);
  });
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  return api(__func__, [&] {
    machine().libraries.remove(library);
    std::erase_if(machine().loaded_kernels.all(), [&](const auto& entry) { return entry.second.library == library; });
  });
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  return api(__func__, [&] {
    const std::string& code = machine().libraries.at(library);
    const std::size_t entry = code.find(std::string(".entry ") + name + '(');
    if (entry == std::string::npos) throw Failure{cudaErrorSymbolNotFound};
    const std::string body = code.substr(entry, code.find(".entry ", entry + 1) - entry);
    const std::size_t size = body.find('[', body.find(".shared .align"));
    *kernel =
        machine().loaded_kernels.add({library, name, size != std::string::npos ? std::stoi(body.substr(size + 1)) : 0});
  });
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* kernel) {
  return api(__func__, [&] {
    *attributes = {};
    const LoadedKernel& loaded = machine().loaded_kernels.at(kernel_handle(kernel));
    attributes->sharedSizeBytes = loaded.static_shared_bytes;
    attributes->maxDynamicSharedSizeBytes = loaded.most_shared_bytes;
  });
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  return api(__func__, [&] {
    require(attribute == cudaFuncAttributeMaxDynamicSharedMemorySize, "this attribute is not modelled");
    LoadedKernel& loaded = machine().loaded_kernels.at(kernel_handle(kernel));
    if (value > largest_shared_bytes - loaded.static_shared_bytes) throw Failure{cudaErrorInvalidValue};
    loaded.most_shared_bytes = value;
  });
}
