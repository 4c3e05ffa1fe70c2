// The element types that only store quantised numbers: integers of 2 and 4 bits, and reals of 4 and 8. In a Tensor each
// element has a byte. Files and kernels pack them.
#pragma once

#include <tandem/tensor.h>

#include <string>
#include <string_view>

namespace tandem {

constexpr bool is_narrow(DType dtype) { return dtype > DType::bfloat16; }
constexpr bool is_narrow_integer(DType dtype) {
  return dtype == DType::uint4 || dtype == DType::int4 || dtype == DType::uint2 || dtype == DType::int2;
}
constexpr bool is_minifloat(DType dtype) { return is_narrow(dtype) && !is_narrow_integer(dtype); }
constexpr bool is_8_bit_integer(DType dtype) { return dtype == DType::uint8 || dtype == DType::int8; }

// The type as which the byte is read: an integer's value, or a real's bits. Any other type is its own.
constexpr DType storage_type(DType dtype) {
  return dtype == DType::int4 || dtype == DType::int2 ? DType::int8 : is_narrow(dtype) ? DType::uint8 : dtype;
}

// Whether a constant of this type is kept quantised until a kernel reads it. A bias is not.
inline bool is_quantized_weight(const TensorType& codes) {
  return codes.rank() > 1 && !is_floating(codes.dtype) && size_of(codes.dtype) <= 2;
}

int bits_of(DType dtype);

struct CodeRange {
  int lowest;
  int highest;
};

// Of an integer type of at most 16 bits.
CodeRange range_of(DType dtype);

// As ONNX packs a tensor: all its elements in a row, the first of each byte in its lowest bits.
std::size_t packed_bytes(const TensorType& type);
Tensor pack_bits(const Tensor& tensor);
Tensor unpack_bits(const TensorType& type, std::string_view bytes);

// The same numbers as float32, int8 or uint8. A tensor of any other type is returned as it is.
Tensor widened(const Tensor& tensor);

}  // namespace tandem
