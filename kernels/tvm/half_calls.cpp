#include "kernels/tvm/half_calls.h"

#include <cmath>

#include "base/half.h"

namespace tandem::tvm {

float extend_half(float half) { return from_float16(same_bits<std::uint32_t>(half)); }
float truncate_single(float value) { return same_bits<float>(std::uint32_t{to_float16(value)}); }

HalfForAnyCaller truncate_double(double value) {
  // Rounding to odd first keeps the second rounding from moving the result.
  const auto single = static_cast<float>(value);
  auto bits = same_bits<std::uint32_t>(single);
  if (single != value && !std::isnan(value)) bits = (bits - (std::abs(single) > std::abs(value) ? 1 : 0)) | 1;
  return {to_float16(same_bits<float>(bits)), truncate_single(same_bits<float>(bits))};
}

}  // namespace tandem::tvm
