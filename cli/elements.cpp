#include "cli/elements.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/half.h"

namespace tandem {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

// Calls `visit` with the elements as they are stored: bits for the 16-bit reals, bytes for booleans.
template <class Visit>
void visit_elements(const Tensor& tensor, const Visit& visit) {
  const auto as = [&]<class T>(T) { visit(std::span(reinterpret_cast<T*>(tensor.data()), tensor.count())); };
  switch (tensor.dtype()) {
    case DType::float32:
      return as(float{});
    case DType::float64:
      return as(double{});
    case DType::int8:
      return as(std::int8_t{});
    case DType::int16:
      return as(std::int16_t{});
    case DType::int32:
      return as(std::int32_t{});
    case DType::int64:
      return as(std::int64_t{});
    case DType::boolean:
    case DType::uint8:
      return as(std::uint8_t{});
    case DType::float16:
    case DType::bfloat16:
    case DType::uint16:
      return as(std::uint16_t{});
    case DType::uint32:
      return as(std::uint32_t{});
    case DType::uint64:
      return as(std::uint64_t{});
  }
}

// The number to store for `real`.
double stored_form(DType dtype, float real) {
  if (dtype == DType::float16) return to_float16(real);
  if (dtype == DType::bfloat16) return to_bfloat16(real);
  return is_floating(dtype) ? real : std::round(real);
}

}  // namespace

std::vector<double> to_doubles(const Tensor& tensor) {
  std::vector<double> values;
  visit_elements(tensor, [&](auto elements) { values.assign(elements.begin(), elements.end()); });
  if (tensor.dtype() == DType::float16) {
    for (double& value : values) value = from_float16(static_cast<std::uint16_t>(value));
  } else if (tensor.dtype() == DType::bfloat16) {
    for (double& value : values) value = from_bfloat16(static_cast<std::uint16_t>(value));
  }
  return values;
}

double relative_error(const Tensor& actual, const Tensor& expected) {
  if (actual.type() == expected.type() &&
      (actual.bytes() == 0 || std::memcmp(actual.data(), expected.data(), actual.bytes()) == 0)) {
    return 0;
  }
  if (actual.shape() != expected.shape() || !is_floating(actual.dtype()) || !is_floating(expected.dtype())) {
    return infinity;
  }

  const std::vector<double> got = to_doubles(actual);
  const std::vector<double> wanted = to_doubles(expected);
  double difference = 0;
  double scale = 0;
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (std::isfinite(got[i]) && std::isfinite(wanted[i])) {
      difference = std::max(difference, std::abs(got[i] - wanted[i]));
      scale = std::max(scale, std::abs(wanted[i]));
    } else if (got[i] != wanted[i] && !(std::isnan(got[i]) && std::isnan(wanted[i]))) {
      return infinity;
    }
  }
  if (difference == 0) return 0;
  return scale == 0 ? infinity : difference / scale;
}

Tensor random_tensor(const TensorType& type, std::mt19937& random) {
  Tensor tensor(type);
  std::uniform_real_distribution<float> real(0x1p-10F, 1);
  visit_elements(tensor, [&]<class T>(std::span<T> elements) {
    for (T& element : elements) element = static_cast<T>(stored_form(type.dtype, real(random)));
  });
  return tensor;
}

}  // namespace tandem
