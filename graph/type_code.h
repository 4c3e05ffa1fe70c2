#pragma once

#include <tandem/tensor.h>

#include <cstdint>

namespace tandem {

// An element type as DLPack had it before it gave bool a kind: here that is an unsigned integer of one bit.
struct TypeCode {
  enum class Kind : std::uint8_t { integer, unsigned_integer, real, handle, bfloat };

  Kind kind = Kind::integer;
  std::uint8_t bits = 0;
  std::uint16_t lanes = 1;

  friend bool operator==(const TypeCode&, const TypeCode&) = default;
};

TypeCode type_code(DType dtype);

// Throws for one that Tandem lacks.
DType element_type(TypeCode code);

}  // namespace tandem
