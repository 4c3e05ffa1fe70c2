// The size arithmetic of Resize, which symbolic shape inference shares.
#pragma once

#include <tandem/tensor.h>

#include <cstdint>
#include <vector>

namespace tandem::ops {

// The elements of a floating-point tensor, such as the scales of a Resize.
std::vector<double> doubles_of(const Tensor& tensor);

// The length that a Resize by this scale gives an axis. Throws for a scale that it refuses.
std::int64_t resized_length(std::int64_t length, double scale);

}  // namespace tandem::ops
