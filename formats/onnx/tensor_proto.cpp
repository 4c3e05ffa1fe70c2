#include "formats/onnx/tensor_proto.h"

#include <onnx/onnx_pb.h>

#include <charconv>
#include <filesystem>
#include <limits>

#include "base/elements.h"
#include "base/limits.h"
#include "base/narrow_types.h"
#include "base/text.h"
#include "formats/files/model_folder.h"
#include "formats/files/raw_bytes.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/proto_file.h"

namespace tandem {
namespace {

using ONNX_NAMESPACE::TensorProto;

// ONNX keeps narrow elements in wider fields, and 16-bit floats as their bits.
template <class T, class Field>
Tensor from_field(const TensorType& type, const Field& field) {
  if (std::cmp_not_equal(field.size(), type.count())) {
    throw Error({.cause = concat("it has ", field.size(), " values, but ", type, " needs ", type.count()),
                 .mend = "download or save the file again"});
  }
  Tensor tensor(type);
  T* element = reinterpret_cast<T*>(tensor.data());
  for (const auto value : field) {
    if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
      if (!std::in_range<T>(value)) {
        throw Error({.cause = concat(value, " is out of range for ", type.dtype), .mend = "save the file again"});
      }
    }
    *element++ = static_cast<T>(value);
  }
  return tensor;
}

Tensor from_typed_field(const TensorProto& proto, const TensorType& type) {
  if (type.dtype == DType::boolean) return from_field<bool>(type, proto.int32_data());
  return with_element_type(type.dtype, [&]<class T>(T) {
    if constexpr (std::is_class_v<T>)
      return from_field<std::uint16_t>(type, proto.int32_data());
    else if constexpr (std::is_same_v<T, float>)
      return from_field<T>(type, proto.float_data());
    else if constexpr (std::is_same_v<T, double>)
      return from_field<T>(type, proto.double_data());
    else if constexpr (std::is_same_v<T, std::int64_t>)
      return from_field<T>(type, proto.int64_data());
    else if constexpr (std::is_unsigned_v<T> && sizeof(T) >= 4)
      return from_field<T>(type, proto.uint64_data());
    else
      return from_field<T>(type, proto.int32_data());
  });
}

std::uint64_t parse_byte_count(const std::string& key, const std::string& text) {
  std::uint64_t number = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (failure == std::errc{} && end == text.data() + text.size()) return number;
  throw Error({.cause = concat("the ", key, " of its external data is ", quote(text), ", not a number of bytes"),
               .mend = "save the model again"});
}

}  // namespace

DType dtype_from_onnx(int code) {
  const auto dtype = static_cast<DType>(code);
  try {
    size_of(dtype);
    return dtype;
  } catch (const Error& unknown) {
    if (!TensorProto::DataType_IsValid(code)) throw;
    const std::string name = lower_case(TensorProto::DataType_Name(static_cast<TensorProto::DataType>(code)));
    throw Error({.code = ErrorCode::unsupported,
                 .cause = concat("the element type ", name, " is not supported"),
                 .mend = unknown.mend()});
  }
}

Tensor TensorProtoReader::take(TensorProto& proto) {
  const TensorType type{dtype_from_onnx(proto.data_type()), {proto.dims().begin(), proto.dims().end()}};
  if (bits_of(type.dtype) >= 8) return take_as(proto, type);
  const Tensor packed = take_as(proto, {DType::uint8, {static_cast<std::int64_t>(packed_bytes(type))}});
  return unpack_bits(type, bytes_of(packed));
}

Tensor TensorProtoReader::take_as(TensorProto& proto, const TensorType& type) {
  if (proto.data_location() == TensorProto::EXTERNAL) return map_external(proto, type);
  if (proto.raw_data().empty()) return from_typed_field(proto, type);
  if (const std::optional<std::string_view> filed = raw_data_.find(proto.raw_data())) {
    limits::made_bytes(raw_data_.size()).require(filed_bytes_ += filed->size());  // A function may be called often.
    return tensor_from_bytes(type, *filed, raw_data_.file);
  }
  const auto bytes = std::make_shared<std::string>(std::move(*proto.mutable_raw_data()));
  return tensor_from_bytes(type, *bytes, bytes);
}

Tensor TensorProtoReader::map_external(const TensorProto& proto, const TensorType& type) {
  std::string location;
  std::uint64_t offset = 0;
  std::uint64_t length = type.bytes();
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = parse_byte_count(entry.key(), entry.value());
    if (entry.key() == "length") length = parse_byte_count(entry.key(), entry.value());
  }
  if (source_.memory) return take_from(external_memory(location), type, offset, length);
  const std::string path = path_beside(source_.path, location);
  return located([&] { return printable(path); }, [&] { return take_from(external_file(path), type, offset, length); });
}

// Tensors may share bytes, and each may need a copy of them.
Tensor TensorProtoReader::take_from(const MappedFile& file, const TensorType& type, std::uint64_t offset,
                                    std::uint64_t length) {
  limits::made_bytes(external_bytes_).require(taken_bytes_ += file.slice(offset, length).size());
  return file.tensor(type, offset, length);
}

// Many names may lead to one file.
const MappedFile& TensorProtoReader::external_file(const std::string& path) {
  std::error_code failure;
  const std::string real = std::filesystem::canonical(path, failure);
  const auto [entry, is_new] = external_files_.try_emplace(failure ? path : real, path);
  if (is_new) external_bytes_ += entry->second.bytes().size();
  return entry->second;
}

const MappedFile& TensorProtoReader::external_memory(const std::string& location) {
  if (has_read_external_data() && !external_files_.contains(location)) {
    throw Error({.code = ErrorCode::invalid_argument,
                 .cause = concat("its external data is in both ", quote(external_files_.begin()->first), " and ",
                                 quote(location), ", but a model in memory has one block of weights"),
                 .mend = "load it from its path, or save it with all tensors in one file"});
  }
  const std::string_view weights = source_.weights_for(location);
  external_bytes_ = weights.size();
  return external_files_.try_emplace(location, MappedFile::borrow(weights)).first->second;
}

Tensor read_onnx_tensor(const std::string& path) {
  TensorProto proto;
  if (!parse_proto_file(path, proto) || proto.data_type() == TensorProto::UNDEFINED) {
    throw Error({.cause = "it is neither a .npy file nor an ONNX tensor, or it is truncated",
                 .mend = "save the tensor with numpy.save, or download it again"});
  }
  return detached(TensorProtoReader({.path = path}).take(proto));
}

}  // namespace tandem
