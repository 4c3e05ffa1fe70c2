#include "base/narrow_types.h"

#include "base/minifloat.h"
#include "base/text.h"

namespace tandem {

int bits_of(DType dtype) {
  if (dtype == DType::uint2 || dtype == DType::int2) return 2;
  return is_narrow_integer(dtype) || dtype == DType::float4_e2m1fn ? 4 : 8 * static_cast<int>(size_of(dtype));
}

CodeRange range_of(DType dtype) {
  const int count = 1 << bits_of(dtype);
  const int lowest = storage_type(dtype) == DType::int8 || dtype == DType::int16 ? -count / 2 : 0;
  return {lowest, lowest + count - 1};
}

std::size_t packed_bytes(const TensorType& type) {
  return bits_of(type.dtype) < 8 ? (type.bytes() * bits_of(type.dtype) + 7) / 8 : type.bytes();
}

Tensor pack_bits(const Tensor& tensor) {
  const int bits = bits_of(tensor.dtype());
  Tensor packed({DType::uint8, {static_cast<std::int64_t>(packed_bytes(tensor.type()))}});
  std::fill_n(packed.data(), packed.bytes(), std::byte{});
  const auto mask = static_cast<std::byte>((1 << bits) - 1);
  for (std::size_t i = 0, count = tensor.bytes(); i < count; ++i) {
    packed.data()[i * bits / 8] |= (tensor.data()[i] & mask) << (i * bits % 8);
  }
  return packed;
}

Tensor unpack_bits(const TensorType& type, std::string_view bytes) {
  if (bytes.size() != packed_bytes(type)) {
    throw Error({.cause = concat("it has ", bytes.size(), " bytes of data, but ", type, " needs ", packed_bytes(type)),
                 .mend = "download or save the file again"});
  }
  const int bits = bits_of(type.dtype);
  const int sign = storage_type(type.dtype) == DType::int8 ? 1 << (bits - 1) : 0;
  Tensor tensor(type);
  for (std::size_t i = 0, count = tensor.bytes(); i < count; ++i) {
    const int code = static_cast<unsigned char>(bytes[i * bits / 8]) >> (i * bits % 8) & ((1 << bits) - 1);
    tensor.data()[i] = static_cast<std::byte>((code ^ sign) - sign);
  }
  return tensor;
}

Tensor widened(const Tensor& tensor) {
  if (!is_narrow(tensor.dtype())) return tensor;
  if (is_narrow_integer(tensor.dtype())) {
    return {{storage_type(tensor.dtype()), tensor.shape()}, tensor.data(), std::make_shared<Tensor>(tensor)};
  }
  Tensor reals({DType::float32, tensor.shape()});
  std::transform(tensor.data(), tensor.data() + tensor.bytes(), reals.values<float>().begin(),
                 [&](std::byte code) { return from_minifloat(tensor.dtype(), static_cast<int>(code)); });
  return reals;
}

}  // namespace tandem
