#pragma once

#include "tests/fuzz/parsers.h"

// Seeds and changes for ONNX models. Only a build with the ONNX loader has them.
namespace tandem::fuzz {

// Between them, they have every operator, the older opsets, functions and branches.
std::vector<std::string> onnx_seeds();

// The model after a few changes to its fields, or nothing if the bytes are no model.
std::optional<std::string> mutate_onnx(std::string_view bytes, Random& random);

}  // namespace tandem::fuzz
