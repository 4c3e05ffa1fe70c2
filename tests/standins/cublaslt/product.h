#pragma once

#include <cublasLt.h>

#include <cstdint>

#include "tests/standins/device_work.h"

// What cublasLtMatmul means, in cuBLASLt's own column-major terms.
namespace tandem::standin {

struct MatrixLayout {
  cudaDataType type;
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t leading;
  std::int32_t batch = 1;
  std::int64_t batch_stride = 0;

  friend bool operator==(const MatrixLayout&, const MatrixLayout&) = default;
};

struct Operation {
  cublasComputeType_t compute;
  cublasOperation_t transpose_a = CUBLAS_OP_N;
  cublasOperation_t transpose_b = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
  std::int64_t bias_batch_stride = 0;
};

struct Matrix : MatrixLayout {
  const void* data = nullptr;
};

// D = activation(alpha * op(A) op(B) + beta * C + bias)
struct Product {
  Operation operation;
  Matrix a;
  Matrix b;
  Matrix c;
  Matrix d;
  double alpha = 1;
  double beta = 0;

  // Both throw a BrokenRule. The first reads no address.
  void check_shapes() const;
  std::vector<Touch> touches() const;

  void compute() const;
};

}  // namespace tandem::standin
