// Reads ONNX tensors, inline or from external data.
#pragma once

#include <tandem/tensor.h>

#include <map>
#include <string>
#include <utility>

#include "formats/files/mapped_file.h"
#include "formats/model_source.h"
#include "formats/onnx/proto_file.h"

namespace ONNX_NAMESPACE {
class TensorProto;
}

namespace tandem {

// The type that ONNX means by an element type code.
DType dtype_from_onnx(int code);

// Turns the TensorProtos of one file into tensors.
class TensorProtoReader {
 public:
  explicit TensorProtoReader(ModelSource source, SpilledRawData raw_data = {})
      : source_(std::move(source)), raw_data_(std::move(raw_data)) {}

  // Moves the raw data out of `proto`. External data is mapped, once per file.
  Tensor take(ONNX_NAMESPACE::TensorProto& proto);

  bool has_read_external_data() const { return !external_files_.empty(); }

 private:
  Tensor take_as(ONNX_NAMESPACE::TensorProto& proto, const TensorType& type);
  Tensor map_external(const ONNX_NAMESPACE::TensorProto& proto, const TensorType& type);
  Tensor take_from(const MappedFile& file, const TensorType& type, std::uint64_t offset, std::uint64_t length);
  const MappedFile& external_file(const std::string& path);
  const MappedFile& external_memory(const std::string& location);

  ModelSource source_;
  SpilledRawData raw_data_;
  std::uint64_t filed_bytes_ = 0;  // Of the tensors that were taken from it.
  std::map<std::string, MappedFile> external_files_;
  std::uint64_t external_bytes_ = 0;  // Of those files.
  std::uint64_t taken_bytes_ = 0;     // Of the tensors in them.
};

}  // namespace tandem
