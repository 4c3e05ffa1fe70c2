#pragma once

#include <tandem/tensor.h>

#include <map>
#include <string>
#include <utility>

#include "formats/mapped_file.h"

namespace ONNX_NAMESPACE {
class TensorProto;
}

namespace tandem {

// The type that ONNX means by an element type code.
DType dtype_from_onnx(int code);

// Turns the TensorProtos of one file into tensors.
class TensorProtoReader {
 public:
  explicit TensorProtoReader(std::string path) : path_(std::move(path)) {}

  // Moves the raw data out of `proto`. External data is mapped, once per file.
  Tensor take(ONNX_NAMESPACE::TensorProto& proto);

 private:
  Tensor map_external(const ONNX_NAMESPACE::TensorProto& proto, const TensorType& type);
  const MappedFile& external_file(const std::string& path);

  std::string path_;
  std::map<std::string, MappedFile> external_files_;
};

}  // namespace tandem
