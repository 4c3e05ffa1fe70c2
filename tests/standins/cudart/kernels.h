#pragma once

#include "tests/standins/cudart/machine.h"

namespace tandem::standin {

// A kernel whose source has been compiled for the host. It takes the arguments of a launch, and gives the bytes that
// they touch and the work of one thread, which has copies of them.
using HostKernel = std::function<Work(void** arguments)>;

// By demangled name.
const std::map<std::string, HostKernel>& host_kernels();

std::string demangled(const char* name);

inline cudaKernel_t kernel_handle(const void* kernel) { return static_cast<cudaKernel_t>(const_cast<void*>(kernel)); }

}  // namespace tandem::standin
