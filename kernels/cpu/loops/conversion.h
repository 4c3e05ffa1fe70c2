// Vectorised conversion between element types.
#pragma once

#include "kernels/portable/array.h"

namespace tandem::portable {

// Converts consecutive elements as `load` and `store` do. It works in place between types of one size.
[[gnu::noinline]] void convert_block(DType from, const void* source, DType to, void* target, Index length);

}  // namespace tandem::portable
