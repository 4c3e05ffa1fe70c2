// Strides: where a tensor's elements lie in memory, and how to copy between two layouts.
#pragma once

#include <tandem/tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace tandem {

// In elements, one per axis. Zero repeats an element, and a negative stride runs backwards.
// The stride of an axis of size 1 means nothing: compare with same_layout, never with ==.
using Strides = std::vector<std::int64_t>;

// Where a tensor's elements lie in a buffer.
struct Layout {
  Strides strides = {};
  std::int64_t offset = 0;  // Of the element whose indices are all 0.
};

Strides row_major(const Shape& shape);

// Axis 1 innermost, the others in order: NHWC for an NCHW shape. Row-major below rank 3.
Strides channels_last(const Shape& shape);

// One axis outermost, and the others in order.
Strides outermost(const Shape& shape, int axis);

// Dense strides with the axes in the same order in memory as `strides` has them.
Strides dense_like(const Shape& shape, const Strides& strides);

bool same_layout(const Shape& shape, const Strides& a, const Strides& b);

// True when the elements fill a range of memory, forwards, without gaps or repeats.
bool is_dense(const Shape& shape, const Strides& strides);

// The strides that read a tensor as if it had been broadcast to `to`.
Strides broadcast_strides(const Shape& shape, const Strides& strides, const Shape& to);

// The strides that show the same memory under the shape `to`, in row-major element order, if there are any.
std::optional<Strides> reshape_strides(const Shape& shape, const Strides& strides, const Shape& to);

// Throws unless the tensor's address is a multiple of the size of its elements.
void require_aligned(const Tensor& tensor);

// Copies a tensor's elements between two layouts in host memory, on the calling thread.
void copy_strided(const TensorType& type, const std::byte* from, const Strides& from_strides, std::byte* to,
                  const Strides& to_strides);

}  // namespace tandem
