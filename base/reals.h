// Helpers for the floating-point element types.
#pragma once

#include <tandem/tensor.h>

namespace tandem {

inline bool is_16_bit_real(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }

// The type that the steps of a computation on reals of `dtype` are held in, so that only its result is rounded.
inline DType accumulation_type(DType dtype) { return dtype == DType::float64 ? dtype : DType::float32; }

// Converts a host tensor between float32 and a 16-bit real type, either way. One of that type is returned as it is.
Tensor convert_reals(const Tensor& tensor, DType to);

// Whether it is a float32 tensor with a finite element that float16 cannot hold.
bool overflows_float16(const Tensor& tensor);

}  // namespace tandem
