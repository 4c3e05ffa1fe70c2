// The entry points of the ONNX loader. In a build without ONNX, both refuse. Errors leave it to the caller to name
// the file.
#pragma once

#include <tandem/tensor.h>

#include <string>

#include "formats/model_source.h"
#include "graph/builder.h"

namespace tandem {

GraphBuilder read_onnx_model(const ModelSource& source);

// Reads a serialised TensorProto.
Tensor read_onnx_tensor(const std::string& path);

}  // namespace tandem
