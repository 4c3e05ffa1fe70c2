#include "graph/ops/quantized/linear.h"

#include "base/narrow_types.h"
#include "base/reals.h"
#include "graph/ops/axes.h"

namespace tandem::ops {
namespace {

bool is_code(DType dtype) {
  return is_narrow(dtype) || (!is_floating(dtype) && dtype != DType::boolean && size_of(dtype) <= 2);
}

void require_code(DType dtype) {
  if (is_code(dtype) && dtype != DType::float8_e8m0fnu) return;
  throw Error({.cause = concat("the quantised type is ", dtype),
               .mend = "use integers of 2 to 16 bits, or reals of 4 or 8 bits"});
}

bool is_single(const Operand& operand) { return operand.type.count() == 1 && operand.rank() <= 1; }

void check_parameters(const Shape& shape, const Quantization& with) {
  if (!is_floating(with.scale.dtype()) && with.scale.dtype() != DType::float8_e8m0fnu &&
      with.scale.dtype() != DType::int32) {
    throw Error({.cause = concat("the scale is ", with.scale.type), .mend = "give it a floating-point type"});
  }
  if (with.zero && with.zero.shape() != with.scale.shape() && !(is_single(with.zero) && is_single(with.scale))) {
    throw Error({.cause = concat("the zero point is ", with.zero.type, ", but the scale is ", with.scale.type),
                 .mend = "give them one shape"});
  }
  require_within("block_size", {with.block_size}, 0, largest_size);
  if (is_single(with.scale) && (with.block_size == 0 || shape.size() != 1)) return;
  const int axis = normalize_axis(with.axis, static_cast<int>(shape.size()));
  Shape wanted = with.block_size == 0 ? Shape{shape[axis]} : shape;
  if (with.block_size > 0) wanted[axis] = (shape[axis] + with.block_size - 1) / with.block_size;
  if (with.scale.shape() == wanted) return;
  const std::string unit = with.block_size > 0 ? concat("block of ", with.block_size) : "place";
  throw Error({.cause = concat("the scale is ", with.scale.type, ", but ", shape, " needs ", wanted, ": one for each ",
                               unit, " along axis ", axis),
               .mend = "correct the scale's shape, the axis or the block size"});
}

// Applies Quantize or Dequantize, with blocks as an axis of their own. A last block that is partial is padded.
Operand broadcasting(const Composer& make, std::string_view op, Operand x, const Quantization& with,
                     const Attributes& attrs) {
  check_parameters(x.shape(), with);
  const auto as_number = [&](const Operand& given) {
    return is_minifloat(given.dtype()) || given.dtype() == DType::int32 ? make.cast(given, DType::float32) : given;
  };
  const auto apply = [&](const Shape& of_scale) {
    const Operand zero = with.zero ? make.reshape(as_number(with.zero), of_scale) : make.scalar(0, DType::float32);
    return make(op, {x, make.reshape(as_number(with.scale), of_scale), zero}, attrs);
  };
  if (is_single(with.scale)) return apply({});
  const int axis = normalize_axis(with.axis, x.rank());
  const std::int64_t size = x.shape()[axis];
  if (with.block_size == 0) {
    Shape of_scale(x.rank() - axis, 1);
    of_scale[0] = size;
    return apply(of_scale);
  }
  const std::int64_t block = std::min(with.block_size, size);
  Shape of_scale = with.scale.shape();
  Ints pads(2 * static_cast<std::size_t>(x.rank()));
  pads[x.rank() + axis] = of_scale[axis] * block - size;
  if (pads[x.rank() + axis] > 0) x = make("Pad", {x, make.list(pads)}, {{"mode", "edge"}});
  const Shape padded = x.shape();
  Shape in_blocks = of_scale;
  in_blocks.insert(in_blocks.begin() + axis + 1, block);
  of_scale.insert(of_scale.begin() + axis + 1, 1);
  x = make.reshape(x, in_blocks);
  const Operand result = make.reshape(apply(of_scale), padded);
  return padded[axis] == size ? result : make.slice(result, axis, 0, size);
}

Attributes to_type(DType dtype) { return {{"to", static_cast<std::int64_t>(dtype)}}; }

DType type_in(const Call& call, std::string_view attribute, DType otherwise) {
  const std::int64_t code = call.attrs.has(attribute) ? call.attrs.integer(attribute) : 0;
  require_within(attribute, {code}, 0, std::numeric_limits<int>::max());
  size_of(code == 0 ? otherwise : static_cast<DType>(code));  // Refuses an unknown type.
  return code == 0 ? otherwise : static_cast<DType>(code);
}

Quantization quantization_of(const Call& call) {
  Quantization with = quantization_at(call, 1, call.attrs.integer("axis"));
  if (call.attrs.has("block_size")) with.block_size = call.attrs.integer("block_size");
  return with;
}

Replacement expand_dequantize(const Call& call, Expansion& expansion) {
  const DType scale = call.inputs[1].dtype();
  const DType to = type_in(call, "output_dtype", is_floating(scale) ? scale : DType::float32);
  if (!is_floating(to)) throw Error({.cause = concat("output_dtype is ", to), .mend = "make it a floating-point type"});
  return Operands{dequantize(Composer(expansion), call.inputs[0], quantization_of(call), to)};
}

Replacement expand_quantize(const Call& call, Expansion& expansion) {
  const Composer make(expansion);
  const DType to = type_in(call, "output_dtype", call.has_input(2) ? call.inputs[2].dtype() : DType::uint8);
  if (call.inputs[0].dtype() != DType::int32) require_type(call, 0, TypeConstraint::floating);
  if (const DType precision = type_in(call, "precision", DType::float32);
      precision != DType::float32 && (precision != call.inputs[1].dtype() || !is_16_bit_real(precision))) {
    throw Error({.code = ErrorCode::unsupported,
                 .cause = concat("a precision of ", precision, " is not supported"),
                 .mend = "leave it out, to divide in float32"});
  }
  return Operands{quantize(make, call.inputs[0], quantization_of(call), to,
                           !call.attrs.has("saturate") || call.attrs.flag("saturate"))};
}

Types infer_dynamic(const Call& call) {
  if (call.inputs[0].dtype() != DType::float32) {
    throw Error({.cause = concat("input 0 is ", call.inputs[0].type), .mend = "convert it to float32 with Cast"});
  }
  return {{DType::uint8, call.inputs[0].shape()}, {DType::float32}, {DType::uint8}};
}

// The range is widened to hold 0. If it holds nothing else, the scale is 1.
Operands decompose_dynamic(const Call& call, Expansion& expansion) {
  const Composer make(expansion);
  const Operand& x = call.inputs[0];
  const auto number = [&](double value) { return make.scalar(value, DType::float32); };
  const Operand low = make("Min", {make("ReduceMin", {x}, {{"keepdims", 0}}), number(0)});
  const Operand high = make("Max", {make("ReduceMax", {x}, {{"keepdims", 0}}), number(0)});
  const Operand step = make("Div", {make("Sub", {high, low}), number(255)});
  const Operand scale = make("Where", {make("Equal", {step, number(0)}), number(1), step});
  const Operand zero = quantize(make, make("Neg", {low}), {scale}, DType::uint8);
  return {quantize(make, x, {scale, zero}, DType::uint8), scale, zero};
}

Operands decompose_lookup(const Call& call, Expansion& expansion) {
  const Composer make(expansion);
  return {make("Gather", {call.inputs[1], make.cast(make.cast(call.inputs[0], DType::uint8), DType::int32)})};
}

Types infer_broadcast_to_type(const Call& call) {
  return {{static_cast<DType>(call.attrs.integer("to")), broadcast(call.inputs[0].shape(), call.inputs[1].shape())}};
}

}  // namespace

Operand input_or_none(const Call& call, std::size_t input) {
  return call.has_input(input) ? call.inputs[input] : Operand();
}

Quantization quantization_at(const Call& call, std::size_t input, std::int64_t axis) {
  if (!call.has_input(input)) {
    throw Error({.cause = concat("input ", input, ", a scale, is left out"), .mend = "name a value there"});
  }
  return {call.inputs[input], input_or_none(call, input + 1), axis};
}

void require_8_bits(const Call& call, std::size_t input) {
  if (!call.has_input(input) || is_8_bit_integer(call.inputs[input].dtype())) return;
  throw Error({.cause = concat("input ", input, " is ", call.inputs[input].type), .mend = "make it int8 or uint8"});
}

void require_zero_of(const Operand& codes, const Operand& zero) {
  if (!zero || zero.dtype() == codes.dtype()) return;
  throw Error({.cause = concat("the zero point is ", zero.type, ", but the quantised values are ", codes.dtype()),
               .mend = "give them one element type"});
}

Operand dequantize(const Composer& make, const Operand& codes, const Quantization& with, DType to) {
  if (!codes) throw Error({.cause = "a quantised input is left out", .mend = "name a value there"});
  if (codes.dtype() != DType::int32) require_code(codes.dtype());
  require_zero_of(codes, with.zero);
  return broadcasting(make, "Dequantize", codes, with, to_type(to));
}

Operand scale_in_blocks(const Composer& make, const Operand& codes, const Quantization& with) {
  return broadcasting(make, "Dequantize", codes, with, to_type(with.scale.dtype()));
}

Operand quantize(const Composer& make, const Operand& reals, const Quantization& with, DType to, bool saturates) {
  require_code(to);
  require_zero_of({.type = {to}}, with.zero);
  Attributes attrs = to_type(to);
  attrs.set("saturate", std::int64_t{saturates ? 1 : 0});
  return broadcasting(make, "Quantize", reals, with, attrs);
}

std::vector<Operator> linear_quantization_operators() {
  const AttributeSpec to = required("to", AttributeKind::integer);
  return {
      {.name = "DequantizeLinear",
       .inputs = {2, 3},
       .attributes = {integer("axis", 1), integer("block_size", 0), integer("output_dtype", 0)},
       .expand = expand_dequantize},
      {.name = "QuantizeLinear",
       .inputs = {2, 3},
       .attributes = {integer("axis", 1), integer("block_size", 0), integer("output_dtype", 0), integer("saturate", 1),
                      integer("precision", 0)},
       .expand = expand_quantize},
      {.name = "com.microsoft.DequantizeLinear",
       .inputs = {2, 3},
       .attributes = {integer("axis", 1)},
       .expand = expand_dequantize},
      {.name = "com.microsoft.QuantizeLinear",
       .inputs = {2, 3},
       .attributes = {integer("axis", 1)},
       .expand = expand_quantize},
      {.name = "DynamicQuantizeLinear", .outputs = {1, 3}, .infer = infer_dynamic, .decompose = decompose_dynamic},
      // Both take a tensor, and a scale and a zero point that broadcast to it. NaN is quantised to the lowest integer.
      {.name = "Dequantize",
       .inputs = {3, 3},
       .attributes = {to},
       .infer = infer_broadcast_to_type,
       .elementwise = true,
       .internal = true,
       .takes_narrow = true,
       .widens_weights = true},
      {.name = "Quantize",
       .inputs = {3, 3},
       .attributes = {to, integer("saturate", 1)},
       .infer = infer_broadcast_to_type,
       .elementwise = true,
       .internal = true,
       .takes_narrow = true},
      // The "bits" of each byte of input 0 that start at the bit which input 1 gives, as a number.
      {.name = "BitField",
       .inputs = {2, 2},
       .attributes = {to, required("bits", AttributeKind::integer)},
       .infer = infer_broadcast_to_type,
       .elementwise = true,
       .internal = true,
       .widens_weights = true},
      // For each 8-bit code of input 0, the one of input 1's 256 that its byte selects.
      {.name = "LookUp",
       .inputs = {2, 2},
       .infer = [](const Call& call) { return Types{{call.inputs[1].dtype(), call.inputs[0].shape()}}; },
       .decompose = decompose_lookup,
       .internal = true},
      // The sum of two Dequantize calls of one shape. Their scales and zero points are single constants.
      {.name = "AddDequantized",
       .inputs = {6, 6},
       .infer = [](const Call& call) { return Types{{DType::float32, call.inputs[0].shape()}}; },
       .internal = true},
  };
}

}  // namespace tandem::ops
