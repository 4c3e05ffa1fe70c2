#pragma once

#include <tandem/options.h>

#include <variant>

#include "graph/target.h"

// The seam between the choice of kernels, which needs no NVIDIA header, and the code that calls NVIDIA's libraries.
namespace tandem::cuda {

struct DnnSpec;   // kernels/cuda/dnn_spec.h
struct GemmSpec;  // kernels/cuda/gemm_spec.h

struct Prepared {
  std::size_t workspace_bytes = 0;
  Kernel kernel = {};  // A spec says which of a launch's Addresses each of its tensors is at.
};

using Preparation = std::variant<Prepared, Refusal>;

// NVIDIA's libraries for one GPU, or an estimate of them. May be asked from any thread.
class Vendor {
 public:
  virtual ~Vendor() = default;

  virtual Preparation prepare(const DnnSpec& spec) const = 0;
  virtual Preparation prepare(const GemmSpec& spec) const = 0;
};

}  // namespace tandem::cuda
