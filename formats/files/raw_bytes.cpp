#include "formats/files/raw_bytes.h"

#include <bit>
#include <cstring>

#include "base/text.h"

namespace tandem {

using namespace std::string_view_literals;

static_assert(std::endian::native == std::endian::little, "files are mapped as they are, and they are little-endian");

Tensor tensor_from_bytes(const TensorType& type, std::string_view bytes, std::shared_ptr<const void> owner) {
  if (bytes.size() != type.bytes()) {
    throw Error({.cause = concat("it has ", bytes.size(), " bytes of data, but ", type, " needs ", type.bytes()),
                 .mend = "download or save the file again"});
  }
  const bool aligned = reinterpret_cast<std::uintptr_t>(bytes.data()) % size_of(type.dtype) == 0;
  const bool odd_booleans = type.dtype == DType::boolean && bytes.find_first_not_of("\0\1"sv) != std::string_view::npos;
  if (owner && aligned && !odd_booleans) return {type, const_cast<char*>(bytes.data()), std::move(owner)};

  Tensor copy(type);
  if (odd_booleans) {
    std::ranges::transform(bytes, copy.values<bool>().begin(), [](char byte) { return byte != 0; });
  } else if (!bytes.empty()) {
    std::memcpy(copy.data(), bytes.data(), bytes.size());
  }
  return copy;
}

std::string_view bytes_of(const Tensor& tensor) {
  if (tensor && tensor.device().is_host()) return {reinterpret_cast<const char*>(tensor.data()), tensor.bytes()};
  throw Error({.code = ErrorCode::invalid_argument,
               .cause = tensor ? concat("the tensor is on ", tensor.device()) : "the tensor was never given a value",
               .mend = "give a tensor in host memory"});
}

std::uint64_t read_little_endian(std::string_view bytes) {
  std::uint64_t number = 0;
  bytes.copy(reinterpret_cast<char*>(&number), sizeof number);
  return number;
}

std::string little_endian(std::uint64_t number, std::size_t size) {
  return {reinterpret_cast<const char*>(&number), std::min(size, sizeof number)};
}

}  // namespace tandem
