// A tensor's elements, from and to the protocol's two forms. What does not fit the type is refused.
#pragma once

#include <tandem/tensor.h>

#include <functional>
#include <string>
#include <string_view>

namespace server {

// `bytes` are little-endian and row-major.
tandem::Tensor tensor_from_bytes(const tandem::TensorType& type, std::string_view bytes);

// `text` is a "data" array in JSON: flat, or nested as the shape is.
tandem::Tensor tensor_from_text(const tandem::TensorType& type, std::string_view text);

// In JSON, each element counts as the longest of its type.
std::size_t most_encoded_bytes(const tandem::TensorType& type, bool binary);

// Both call `checkpoint` every few milliseconds. The array is flat, with the fewest digits that give each element back.
void append_json_array(const tandem::Tensor& tensor, std::string& text, const std::function<void()>& checkpoint);
void append_bytes(const tandem::Tensor& tensor, std::string& bytes, const std::function<void()>& checkpoint);

}  // namespace server
