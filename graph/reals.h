#pragma once

#include <tandem/tensor.h>

namespace tandem {

// Converts a host tensor between float32 and a 16-bit real type, either way. One of that type is returned as it is.
Tensor convert_reals(const Tensor& tensor, DType to);

}  // namespace tandem
