#pragma once

#include <tandem/tensor.h>

#include <filesystem>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace tandem::test {

// As in numpy.allclose. The defaults are ONNX's.
struct Tolerance {
  double relative = 1e-3;
  double absolute = 1e-7;
};

inline const std::string no_difference;

// The first difference, if any. NaN equals NaN, and integers must be equal.
std::string difference(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected, Tolerance tolerance);

// A folder in the layout of ONNX's backend tests.
struct OnnxCase {
  std::filesystem::path folder;

  static std::vector<OnnxCase> all_in(const std::filesystem::path& parent);  // Sorted by name.

  std::string name() const { return folder.filename(); }
  std::string model() const { return folder / "model.onnx"; }
  std::vector<Tensor> inputs() const;
  std::vector<Tensor> outputs() const;
};

// The same graph with its inputs made constant, so that all of it folds.
Graph with_constant_inputs(Graph graph, const std::vector<Tensor>& inputs);

// The device that TANDEM_TEST_DEVICE names, or else `defaults`.
std::vector<DeviceId> devices_to_test(std::vector<DeviceId> defaults);

}  // namespace tandem::test
