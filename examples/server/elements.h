// A tensor's elements, from and to the protocol's two forms. What does not fit the type is refused.
#pragma once

#include <tandem/tensor.h>

#include <string>
#include <string_view>

namespace server {

// `bytes` are little-endian and row-major.
tandem::Tensor tensor_from_bytes(const tandem::TensorType& type, std::string_view bytes);

// `text` is a "data" array as parse_request_json keeps it: flat, or nested as the shape is.
tandem::Tensor tensor_from_text(const tandem::TensorType& type, std::string_view text);

// A flat JSON array, with the fewest digits that give each element back.
std::string to_json_array(const tandem::Tensor& tensor);

}  // namespace server
