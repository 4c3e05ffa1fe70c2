#include "graph/type_code.h"

#include "graph/text.h"

namespace tandem {

TypeCode type_code(DType dtype) {
  using enum DType;
  const auto bits = static_cast<std::uint8_t>(dtype == boolean ? 1 : 8 * size_of(dtype));
  if (dtype == bfloat16) return {TypeCode::Kind::bfloat, bits};
  if (is_floating(dtype)) return {TypeCode::Kind::real, bits};
  const bool has_sign = dtype == int8 || dtype == int16 || dtype == int32 || dtype == int64;
  return {has_sign ? TypeCode::Kind::integer : TypeCode::Kind::unsigned_integer, bits};
}

DType element_type(TypeCode code) {
  using enum DType;
  for (const DType dtype :
       {float32, int32, int64, float16, bfloat16, float64, boolean, int8, uint8, int16, uint16, uint32, uint64}) {
    if (type_code(dtype) == code) return dtype;
  }
  throw Error({.code = ErrorCode::unsupported,
               .cause = concat("Tandem has no element type of DLPack code ", static_cast<int>(code.kind), " with ",
                               code.lanes, " lanes of ", static_cast<int>(code.bits), " bits"),
               .mend = "compile the model without vector, 4-bit or 8-bit floating-point tensors"});
}

}  // namespace tandem
