// Chooses the layouts in which cuBLASLt reads and writes a matrix product.
#pragma once

#include <optional>

#include "graph/target.h"
#include "kernels/cuda/gemm_spec.h"

namespace tandem::cuda {

// How cuBLASLt is to read the operands of a Gemm or MatMul and write its row-major output.
struct GemmLayout {
  Read a;
  Read b;
  GemmSpec spec;  // Its type, sizes and matrices, without their addresses.
};

// The cheapest in calls and reorders, or nothing if the sizes are beyond the library. The strides of a constant do not
// depend on the other operand, so that one stored form serves all shapes.
std::optional<GemmLayout> lay_out_gemm(const Call& call);

// One or two specs that do the same together, with at most `most` matrices in each call.
std::vector<GemmSpec> split_batch(const GemmSpec& spec, std::int64_t most);

}  // namespace tandem::cuda
