#pragma once

#include <tandem/tensor.h>

#include <random>
#include <vector>

namespace tandem {

std::vector<double> to_doubles(const Tensor& tensor);

// The largest absolute difference over the largest finite absolute expected value. NaN equals NaN. Infinite if the
// shapes differ, if a NaN or an infinity is not matched, or if integers differ at all.
double relative_error(const Tensor& actual, const Tensor& expected);

// Reals lie between 0 and 1, where logarithms and roots are defined. Integers are 0 or 1, which suits masks and
// indices.
Tensor random_tensor(const TensorType& type, std::mt19937& random);

}  // namespace tandem
