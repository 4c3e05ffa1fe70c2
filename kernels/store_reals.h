// Converts a constant to the floating-point type and layout that a kernel wants.
#pragma once

#include "base/reals.h"
#include "base/text.h"
#include "graph/target.h"

namespace tandem {

// Writes a row-major tensor of reals as `dtype`, with these dense strides.
inline void store_reals(const Tensor& tensor, DType dtype, const Strides& strides, std::byte* to) {
  const Tensor converted = convert_reals(tensor, dtype);
  copy_strided(converted.type(), converted.data(), row_major(converted.shape()), to, strides);
}

// A constant as a kernel of another real type wants it.
inline Packed converted_constant(const Operand& constant, DType dtype, const Strides& strides) {
  const auto fill = [dtype, strides](std::span<const Tensor> sources, std::byte* packed) {
    store_reals(sources[0], dtype, strides, packed);
  };
  return {.sources = {constant.value},
          .form = concat(dtype, " with strides ", strides),
          .bytes = TensorType{dtype, constant.shape()}.bytes(),
          .fill = fill};
}

}  // namespace tandem
