#pragma once

#include <vector>

#include "graph/graph.h"
#include "tests/onnx/cases.h"

namespace tandem::test {

inline Tolerance split_tolerance(const std::vector<Tensor>& expected) {
  const bool is_16_bit_real = !expected.empty() && expected.front().dtype() == DType::float16;
  return is_16_bit_real ? Tolerance{.relative = 5e-3, .absolute = 5e-3} : Tolerance{.relative = 1e-3, .absolute = 1e-5};
}

// Checks a graph under each split between the CPU and an accelerator, or a seeded sample of `most_splits`. Each
// Session runs twice, first into new tensors and then into the caller's, and must leave its inputs as they were.
void check_splits(const Graph& graph, const std::vector<Tensor>& inputs, const std::vector<Tensor>& expected, bool fuse,
                  std::uint64_t most_splits);

}  // namespace tandem::test
