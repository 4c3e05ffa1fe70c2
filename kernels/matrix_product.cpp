#include "kernels/matrix_product.h"

#include <utility>

namespace tandem {
namespace {

void insert_unit_axis(Matrices& matrices, std::size_t axis) {
  matrices.shape.insert(matrices.shape.begin() + static_cast<std::ptrdiff_t>(axis), 1);
  matrices.strides.insert(matrices.strides.begin() + static_cast<std::ptrdiff_t>(axis), 0);
}

void transpose(Matrices& matrix) {
  std::swap(matrix.shape[0], matrix.shape[1]);
  std::swap(matrix.strides[0], matrix.strides[1]);
}

// Gives axes of size 1 the strides that a library expects of them.
void settle_unit_axes(Matrices& matrices) {
  auto& [shape, strides] = matrices;
  const std::size_t column = shape.size() - 1;
  const std::size_t row = column - 1;
  if (shape[column] == 1) strides[column] = 1;
  if (shape[row] == 1) strides[row] = strides[column] == 1 ? shape[column] : 1;
  std::int64_t extent = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (axis < row && shape[axis] == 1) strides[axis] = extent;
    extent = std::max(extent, shape[axis] * strides[axis]);
  }
}

void merge_batch_into_rows(Matrices& a, Matrices& b) {
  if (!std::all_of(b.shape.begin(), b.shape.end() - 2, [](std::int64_t size) { return size == 1; })) return;
  Shape merged = {1, a.columns()};
  for (std::size_t axis = 0; axis + 1 < a.shape.size(); ++axis) merged[0] *= a.shape[axis];
  if (const auto strides = reshape_strides(a.shape, a.strides, merged)) {
    a = {merged, *strides};
    b = {{b.rows(), b.columns()}, {b.row_stride(), b.column_stride()}};
  }
}

}  // namespace

bool Matrices::has_leading_dimension() const {
  return std::ranges::all_of(strides, [](std::int64_t stride) { return stride > 0; }) &&
         ((column_stride() == 1 && row_stride() >= columns()) || (row_stride() == 1 && column_stride() >= rows()));
}

MatrixProduct matrix_product_of(const Call& call, const Strides& a_strides, const Strides& b_strides) {
  Matrices a{call.inputs[0].shape(), a_strides};
  Matrices b{call.inputs[1].shape(), b_strides};
  if (call.is("Gemm") && call.attrs.flag("transA")) transpose(a);
  if (call.is("Gemm") && call.attrs.flag("transB")) transpose(b);
  if (b.shape.size() == 1) insert_unit_axis(b, 1);
  while (a.shape.size() < b.shape.size()) insert_unit_axis(a, 0);
  while (b.shape.size() < a.shape.size()) insert_unit_axis(b, 0);
  merge_batch_into_rows(a, b);
  settle_unit_axes(a);
  settle_unit_axes(b);

  Shape output = a.shape;
  for (std::size_t axis = 0; axis + 2 < output.size(); ++axis) {
    if (output[axis] == 1) output[axis] = b.shape[axis];
  }
  output.back() = b.columns();
  return {a, b, {output, row_major(output)}};
}

}  // namespace tandem
