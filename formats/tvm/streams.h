// Reads TVM's binary formats: the params file, and the modules that are embedded in a library.
#pragma once

#include <tandem/tensor.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/gpu_module.h"

namespace tandem::tvm {

// Part of a file, valid while `owner` lives.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;

  // Throws unless it has these bytes.
  Bytes slice(std::uint64_t offset, std::uint64_t length) const;
};

// Aligned to 128 bytes, so that the code can read them where they are.
using Weights = std::map<std::string, Tensor>;

// What export_library puts beside the code.
struct Embedded {
  std::string graph;  // Empty unless the library is a whole model.
  Weights weights;
  std::vector<GpuModule> gpu_modules;
  std::optional<Error> refusal;  // Of a module that Tandem cannot run. Those after it are not read.
};

Weights read_params(const Bytes& file);

// `blob` starts at the symbol __tvm_dev_mblob, and may go on past its end.
Embedded read_embedded(const Bytes& blob);

}  // namespace tandem::tvm
