#include "base/type_code.h"

#include "base/narrow_types.h"
#include "base/text.h"

namespace tandem {
namespace {

DType type_spelled(TypeCode code, TypeCode (*spell)(DType), ErrorCode refusal, const char* mend) {
  if (const auto dtype = find_dtype([&](DType each) { return !is_narrow(each) && spell(each) == code; })) return *dtype;
  throw Error({.code = refusal,
               .cause = concat("Tandem has no element type of DLPack code ", static_cast<int>(code.kind), " with ",
                               code.lanes, " lanes of ", static_cast<int>(code.bits), " bits"),
               .mend = mend});
}

}  // namespace

TypeCode dlpack_code(DType dtype) {
  using enum DType;
  if (is_narrow(dtype)) {
    throw Error({.code = ErrorCode::unsupported,
                 .cause = concat("a tensor of ", dtype, " cannot be handed over through DLPack"),
                 .mend = "convert it in the model, with Cast"});
  }
  const auto bits = static_cast<std::uint8_t>(8 * size_of(dtype));
  if (dtype == boolean) return {TypeCode::Kind::boolean, bits};
  if (dtype == bfloat16) return {TypeCode::Kind::bfloat, bits};
  if (is_floating(dtype)) return {TypeCode::Kind::real, bits};
  const bool has_sign = dtype == int8 || dtype == int16 || dtype == int32 || dtype == int64;
  return {has_sign ? TypeCode::Kind::integer : TypeCode::Kind::unsigned_integer, bits};
}

DType dlpack_type(TypeCode code) {
  return type_spelled(code, dlpack_code, ErrorCode::invalid_argument,
                      "give it the model's type: to DLPack, float32 is {kDLFloat, 32, 1} and bool is {kDLBool, 8, 1}");
}

TypeCode tvm_code(DType dtype) {
  return dtype == DType::boolean ? TypeCode{TypeCode::Kind::unsigned_integer, 1} : dlpack_code(dtype);
}

DType tvm_type(TypeCode code) {
  return type_spelled(code, tvm_code, ErrorCode::unsupported,
                      "compile the model without vector, 4-bit or 8-bit floating-point tensors");
}

}  // namespace tandem
