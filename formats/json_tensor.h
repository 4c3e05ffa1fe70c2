// Reads and writes a tensor that is spelled out in JSON.
#pragma once

#include <tandem/tensor.h>

#include <string>

#include "formats/json.h"

namespace tandem {

// The "dtype" member of an object.
DType read_dtype(const Json& object);

// From the members "dtype", "shape" and "values". The values are a flat list or nested as the shape is, and each must
// lie within the range of the type.
Tensor read_json_tensor(const Json& object);

// Those three members, without braces.
std::string json_tensor_members(const Tensor& tensor);

// The shortest text that reads back the same; infinities and NaN are strings.
std::string json_real(float number);

}  // namespace tandem
