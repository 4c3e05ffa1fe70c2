// Wraps a function of a TVM library as a Tandem kernel.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "kernels/tvm/library.h"

namespace tandem::tvm {

// A node's function in a kernel library.
struct Function {
  std::string node;
  std::string name;
  bool flattens = false;                // It takes each tensor with rank 1.
  std::optional<bool> drives_gpu = {};  // Whether it launches CUDA kernels. Unknown without the library's file.
};

// Throws if the library lacks the function. With no library, the kernel can be planned but not run.
OwnKernel kernel_of(const Function& function, const std::shared_ptr<const Library>& library);

}  // namespace tandem::tvm
