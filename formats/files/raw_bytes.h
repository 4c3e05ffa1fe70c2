// Converts between tensors or integers and their little-endian bytes.
#pragma once

#include <tandem/tensor.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace tandem {

// Wraps exactly the little-endian elements of `type`. Copies them only if they have no owner or cannot be used as they
// are: misaligned, or booleans other than 0 and 1.
Tensor tensor_from_bytes(const TensorType& type, std::string_view bytes, std::shared_ptr<const void> owner = {});

// The elements of a tensor, which must be on the host.
std::string_view bytes_of(const Tensor& tensor);

std::uint64_t read_little_endian(std::string_view bytes);
std::string little_endian(std::uint64_t number, std::size_t size);

}  // namespace tandem
