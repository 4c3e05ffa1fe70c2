// The operators whose weights are quantised in blocks, while their activations are reals.
#pragma once

#include <array>
#include <cstdint>

namespace tandem::ops {

// What each code of MatMulBnb4 stands for, under its quant_type: bitsandbytes' FP4, or its NF4.
const std::array<float, 16>& bnb4_values(std::int64_t quant_type);

}  // namespace tandem::ops
