// Element types as DLPack and TVM encode them.
#pragma once

#include <tandem/tensor.h>

#include <cstdint>
#include <functional>
#include <optional>

namespace tandem {

struct TypeCode {
  enum class Kind : std::uint8_t { integer, unsigned_integer, real, handle, bfloat, complex, boolean };

  Kind kind = Kind::integer;
  std::uint8_t bits = 0;
  std::uint16_t lanes = 1;

  friend bool operator==(const TypeCode&, const TypeCode&) = default;
};

TypeCode dlpack_code(DType dtype);

// The type for which `matches` holds, if there is one.
std::optional<DType> find_dtype(const std::function<bool(DType)>& matches);

// For a caller's tensor. Throws for a type that Tandem lacks.
DType dlpack_type(TypeCode code);

// The same for TVM, whose bool is an unsigned integer of one bit in a byte. To DLPack, that now means packed bits.
TypeCode tvm_code(DType dtype);
DType tvm_type(TypeCode code);

}  // namespace tandem
