#include "base/reals.h"

#include <algorithm>
#include <cmath>

#include "base/half.h"
#include "base/text.h"

namespace tandem {
namespace {

std::span<std::uint16_t> bits_of(const Tensor& tensor) {
  return {reinterpret_cast<std::uint16_t*>(tensor.data()), static_cast<std::size_t>(tensor.count())};
}

}  // namespace

Tensor convert_reals(const Tensor& tensor, DType to) {
  const DType from = tensor.dtype();
  if (from == to) return tensor;
  if (!is_16_bit_real(from) && !is_16_bit_real(to)) {
    throw Error({.code = ErrorCode::internal, .cause = concat("cannot convert ", from, " to ", to)});
  }
  Tensor result({to, tensor.shape()});
  if (is_16_bit_real(to)) {
    std::ranges::transform(tensor.values<const float>(), bits_of(result).begin(),
                           to == DType::float16 ? to_float16 : to_bfloat16);
  } else {
    std::ranges::transform(bits_of(tensor), result.values<float>().begin(),
                           from == DType::float16 ? from_float16 : from_bfloat16);
  }
  return result;
}

bool overflows_float16(const Tensor& tensor) {
  constexpr float largest_half = 65504;
  const auto overflows = [](float x) { return std::abs(x) > largest_half && std::isfinite(x); };
  return tensor && tensor.dtype() == DType::float32 && std::ranges::any_of(tensor.values<const float>(), overflows);
}

}  // namespace tandem
