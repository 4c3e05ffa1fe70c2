// Linear quantisation, in terms of the internal operators Quantize and Dequantize, for the operators that build on it.
#pragma once

#include "graph/ops/composer.h"

namespace tandem::ops {

// A real is (code - zero) * scale. The scale is one number, or one for each place or each block along an axis.
struct Quantization {
  Operand scale;
  Operand zero = {};  // Or 0. It has the scale's shape.
  std::int64_t axis = 1;
  std::int64_t block_size = 0;
};

// The scale at this input, and the zero point after it.
Quantization quantization_at(const Call& call, std::size_t input, std::int64_t axis = 1);

// Both check that the scale and the zero point suit the tensor.
Operand dequantize(const Composer& make, const Operand& codes, const Quantization& with, DType to);
Operand quantize(const Composer& make, const Operand& reals, const Quantization& with, DType to, bool saturates = true);

// As dequantize, for codes and zero points that are reals already. The result has the scale's type.
Operand scale_in_blocks(const Composer& make, const Operand& codes, const Quantization& with);

// Throws unless the input, if present, is int8 or uint8.
void require_8_bits(const Call& call, std::size_t input);

// Throws unless the zero point, if present, has the type of the codes.
void require_zero_of(const Operand& codes, const Operand& zero);

Operand input_or_none(const Call& call, std::size_t input);

}  // namespace tandem::ops
