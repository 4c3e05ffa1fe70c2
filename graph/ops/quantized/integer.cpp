// Products and convolutions of 8-bit integers with exact sums, and the operators that scale those sums to reals.

#include "graph/ops/quantized/linear.h"

namespace tandem::ops {
namespace {

// The shape that `op` gives for reals of the same shapes.
Shape shape_as_reals(const Call& call, std::string_view op) {
  Call plain{find_operator(op), call.attrs, {call.inputs[0], call.inputs[1]}, call.outputs};
  for (Operand& input : plain.inputs) input.type.dtype = DType::float32;
  if (call.attrs.has("transB") && call.attrs.flag("transB")) std::ranges::reverse(plain.inputs[1].type.shape);
  return plain.op->infer(plain).front().shape;
}

void check_codes(const Call& call) {
  for (const std::size_t input : {0, 1}) {
    require_8_bits(call, input);
    require_zero_of(call.inputs[input], input_or_none(call, input + 2));
  }
}

// A parameter of a matrix is one number, or one for each row of the left one or each column of the right. The result
// is the shape under which it broadcasts.
Shape parameter_shape(const Operand& parameter, Shape matrix, bool is_left, std::string_view noun) {
  if (parameter.type.count() == 1) return {};
  const std::size_t rank = matrix.size();
  if (rank >= 2) {
    matrix[is_left ? rank - 1 : rank - 2] = 1;
    const Shape last(matrix.end() - 2, matrix.end());
    if (parameter.shape() == matrix) return matrix;
    if (parameter.shape() == Shape{last[0] * last[1]}) return is_left ? last : parameter.shape();
  }
  throw Error({.cause = concat("the ", noun, " of the ", is_left ? "first" : "second", " matrix is ", parameter.type),
               .mend = concat("give it one number, or one for each ", is_left ? "row" : "column")});
}

Shape right_matrix_of(const Call& call) {
  Shape shape = call.inputs[1].shape();
  if (call.attrs.flag("transB")) std::ranges::reverse(shape);
  return shape;
}

Types infer_integer_product(const Call& call) {
  check_codes(call);
  const Shape shape = shape_as_reals(call, "MatMul");
  if (call.has_input(2)) parameter_shape(call.inputs[2], call.inputs[0].shape(), true, "zero point");
  if (call.has_input(3)) parameter_shape(call.inputs[3], right_matrix_of(call), false, "zero point");
  return {{DType::int32, shape}};
}

// Input `side` less its zero point, as `dtype`. Neither is folded, so that weights stay in 8 bits.
Operand centred(const Composer& make, const Call& call, std::size_t side, const Shape& of_zero, DType dtype) {
  const Operand zero =
      call.has_input(side + 2) ? make.reshape(call.inputs[side + 2], of_zero) : make.scalar(0, DType::float32);
  return make("Dequantize", {call.inputs[side], make.scalar(1, DType::float32), zero},
              {{"to", static_cast<std::int64_t>(dtype)}});
}

// float32 holds a sum of this many products of codes exactly.
constexpr std::int64_t exact_depth = 256;
constexpr std::int64_t most_exact_parts = 32;

// Libraries multiply reals fastest, so it is done in parts that are exact as reals.
Operands decompose_integer_product(const Call& call, Expansion& expansion) {
  const Composer make(expansion);
  const bool is_transposed = call.attrs.flag("transB");
  const Shape of_left = call.has_input(2) ? parameter_shape(call.inputs[2], call.inputs[0].shape(), true, "") : Shape();
  Shape of_right = call.has_input(3) ? parameter_shape(call.inputs[3], right_matrix_of(call), false, "") : Shape();
  if (is_transposed && !of_right.empty()) of_right = {of_right.back(), 1};
  const std::int64_t depth = call.inputs[0].shape().back();
  const DType dtype = depth <= exact_depth * most_exact_parts ? DType::float32 : DType::int32;
  const Operand left = centred(make, call, 0, of_left, dtype);
  Operand right = centred(make, call, 1, of_right, dtype);
  if (is_transposed) right = make.transpose(right, {1, 0});
  if (dtype == DType::int32 || depth <= exact_depth) return {make.cast(make("MatMul", {left, right}), DType::int32)};
  Operand sums;
  for (std::int64_t first = 0; first < depth; first += exact_depth) {
    const std::int64_t end = std::min(depth, first + exact_depth);
    const Operands parts{make.slice(left, left.rank() - 1, first, end),
                         make.slice(right, std::max(right.rank() - 2, 0), first, end)};
    const Operand more = make.cast(make("MatMul", parts), DType::int32);
    sums = sums ? make("Add", {sums, more}) : more;
  }
  return {sums};
}

Types infer_integer_convolution(const Call& call) {
  check_codes(call);
  const Shape shape = shape_as_reals(call, "Conv");
  require_one_element(call, 2);
  if (call.has_input(3) && call.inputs[3].type.count() != 1) require_shape(call, 3, {shape[1]});
  return {{DType::int32, shape}};
}

// float64 holds every sum exactly.
Operands decompose_integer_convolution(const Call& call, Expansion& expansion) {
  const Composer make(expansion);
  Shape of_filters(call.inputs[1].rank(), 1);
  of_filters[0] = call.has_input(3) ? call.inputs[3].type.count() : 1;
  const Operands reals{centred(make, call, 0, {}, DType::float64), centred(make, call, 1, of_filters, DType::float64)};
  return {make.cast(make("Conv", reals, call.attrs), DType::int32)};
}

// The product of two quantised matrices as reals, plus a bias.
Operand scaled_product(const Composer& make, const Operand& a, const Quantization& of_a, const Operand& b,
                       const Quantization& of_b, const Operand& bias) {
  const auto scale_of = [&](const Quantization& with, const Operand& matrix, bool is_left) {
    if (!is_floating(with.scale.dtype()))
      throw Error({.cause = concat("a scale is ", with.scale.type), .mend = "give it a floating-point type"});
    // ONNX Runtime applies a list to the product's columns, also where it is the first matrix's.
    const bool is_list = with.scale.rank() == 1;
    Shape shape = parameter_shape(with.scale, is_list ? b.shape() : matrix.shape(), is_left && !is_list, "scale");
    if (shape.size() > 1 && (is_left ? b : a).rank() == 1) shape.erase(shape.end() - (is_left ? 1 : 2));
    return make.cast(make.reshape(with.scale, shape), DType::float32);
  };
  const Operand scale = make("Mul", {scale_of(of_a, a, true), scale_of(of_b, b, false)});
  const Operand sums = make("IntegerMatMul", {a, b, of_a.zero, of_b.zero});
  Operand product = make.cast(make("Mul", {make.cast(sums, DType::float32), scale}), of_b.scale.dtype());
  if (!bias) return product;
  if (b.rank() < 2 || bias.shape() != Shape{b.shape().back()}) {
    throw Error({.cause = concat("the bias is ", bias.type, ", but the second matrix is ", b.type),
                 .mend = "give it one number for each column"});
  }
  return make("Add", {product, bias});
}

Replacement expand_to_float(const Call& call, Expansion& expansion) {
  const auto with = [&](std::size_t side) {
    return Quantization{call.inputs[2 + side], input_or_none(call, 4 + side)};
  };
  return Operands{
      scaled_product(Composer(expansion), call.inputs[0], with(0), call.inputs[1], with(1), input_or_none(call, 6))};
}

Replacement expand_dynamic_product(const Call& call, Expansion& expansion) {
  const Operands a = expansion.add("DynamicQuantizeLinear", {call.inputs[0]}, {}, 3);
  return Operands{scaled_product(Composer(expansion), a[0], {a[1], a[2]}, call.inputs[1], quantization_at(call, 2),
                                 input_or_none(call, 4))};
}

Replacement expand_quantized_product(const Call& call, Expansion& expansion) {
  const Composer make(expansion);
  const auto reals = [&](std::size_t input, bool is_left) {
    const Operand& codes = call.inputs[input];
    Quantization with = quantization_at(call, input + 1, is_left ? -2 : -1);
    if (with.zero && with.zero.type.count() == 1 && with.scale.type.count() > 1)
      with.zero = make("Expand", {with.zero, make.list(with.scale.shape())});
    // In a batch, each matrix may have its own. They are then blocks that span the other axis.
    if (parameter_shape(with.scale, codes.shape(), is_left, "scale") == with.scale.shape() && with.scale.rank() > 1) {
      with.axis = is_left ? -1 : -2;
      with.block_size = largest_size;
    }
    return dequantize(make, codes, with, DType::float32);
  };
  const Operand product = make("MatMul", {reals(0, true), reals(3, false)});
  require_one_element(call, 6);
  return Operands{quantize(make, product, quantization_at(call, 6), call.inputs[7].dtype())};
}

Replacement expand_integer_product(const Call& call, Expansion& expansion) {
  return Operands{expansion.add("IntegerMatMul", call.inputs)};
}

}  // namespace

std::vector<Operator> integer_operators() {
  return {
      {.name = "MatMulInteger", .inputs = {2, 4}, .expand = expand_integer_product, .has_parameters = true},
      // As MatMulInteger. With transB, the second input is a matrix of [columns, depth].
      {.name = "IntegerMatMul",
       .inputs = {2, 4},
       .attributes = {integer("transB", 0)},
       .infer = infer_integer_product,
       .decompose = decompose_integer_product,
       .internal = true,
       .has_parameters = true},
      {.name = "ConvInteger",
       .inputs = {2, 4},
       .attributes = convolution_attributes(),
       .infer = infer_integer_convolution,
       .decompose = decompose_integer_convolution,
       .has_parameters = true},
      {.name = "QLinearMatMul", .inputs = {8, 8}, .expand = expand_quantized_product},
      {.name = "com.microsoft.MatMulIntegerToFloat", .inputs = {4, 7}, .expand = expand_to_float},
      {.name = "com.microsoft.DynamicQuantizeMatMul", .inputs = {3, 5}, .expand = expand_dynamic_product},
  };
}

}  // namespace tandem::ops
