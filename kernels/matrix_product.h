// Reduces Gemm and MatMul, with their broadcasts and transpositions, to batches of matrices.
#pragma once

#include "graph/operator.h"

namespace tandem {

// A batch of matrices: batch axes, then rows and columns. Every stride is usable as it stands, also on axes of size 1.
struct Matrices {
  Shape shape;
  Strides strides;

  std::int64_t rows() const { return shape[shape.size() - 2]; }
  std::int64_t columns() const { return shape.back(); }
  std::int64_t row_stride() const { return strides[strides.size() - 2]; }
  std::int64_t column_stride() const { return strides.back(); }

  // Whether a BLAS can read each matrix: rows or columns are contiguous, and nothing repeats or runs backwards.
  bool has_leading_dimension() const;
};

// Gemm or MatMul as output = a times b. All three have one rank, and a batch axis of size 1 is broadcast.
// A batch that shares one `b` becomes more rows where the strides of `a` allow it.
struct MatrixProduct {
  Matrices a;       // batch, m, k
  Matrices b;       // batch, k, n
  Matrices output;  // batch, m, n; row-major.
};

// The strides are those of inputs 0 and 1 as the call has them, before any transposition.
MatrixProduct matrix_product_of(const Call& call, const Strides& a, const Strides& b);

}  // namespace tandem
