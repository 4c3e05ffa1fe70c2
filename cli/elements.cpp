#include "cli/elements.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/elements.h"
#include "base/narrow_types.h"

namespace tandem {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

}  // namespace

std::vector<double> to_doubles(const Tensor& tensor) {
  std::vector<double> values;
  with_elements(widened(tensor), [&](auto elements) { values.assign(elements.begin(), elements.end()); });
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
  with_elements(tensor, [&]<class T>(std::span<T> elements) {
    for (T& element : elements) {
      const float number = real(random);
      element = T(static_cast<ValueOf<T>>(is_floating(type.dtype) ? number : std::round(number)));
    }
  });
  return tensor;
}

}  // namespace tandem
