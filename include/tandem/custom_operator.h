// Operators that an application adds.
#pragma once

#include <tandem/attributes.h>
#include <tandem/tensor.h>

#include <functional>
#include <span>
#include <string>
#include <vector>

namespace tandem {

// An operator of the caller's. It runs on the CPU, and is never folded, fused or run in place.
// Any number of threads may call its functions at once. What they throw becomes an Error that names the node.
struct CustomOperator {
  // A node's "op" in a Tandem graph. In ONNX, its domain, a dot and its op_type: "com.example.Scale".
  std::string name;

  // Gives one type for each of the node's outputs. Called when a plan is made, not in each run.
  std::function<std::vector<TensorType>(std::span<const TensorType> inputs, const Attributes& attributes)> infer;

  // Writes every element of the outputs, and none of the inputs. Their memory is lent only for the call.
  std::function<void(std::span<const Tensor> inputs, std::span<const Tensor> outputs, const Attributes& attributes)>
      run;
};

}  // namespace tandem
