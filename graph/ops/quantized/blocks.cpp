#include "graph/ops/quantized/blocks.h"

#include <bit>

#include "base/narrow_types.h"
#include "graph/ops/axes.h"
#include "graph/ops/quantized/linear.h"

namespace tandem::ops {
namespace {

constexpr std::int64_t largest_side = std::numeric_limits<std::int32_t>::max();

std::int64_t count_of_parts(std::int64_t whole, std::int64_t part) { return (whole + part - 1) / part; }

// The codes in the bytes along the last axis, as float32, with the first `count` of them kept.
Operand unpacked(const Composer& make, const Operand& bytes, std::int64_t bits, std::int64_t count,
                 bool starts_high = false) {
  std::vector<std::uint8_t> shifts;
  for (std::int64_t shift = 0; shift < 8; shift += bits) shifts.push_back(static_cast<std::uint8_t>(shift));
  if (starts_high) std::ranges::reverse(shifts);
  Shape shape = bytes.shape();
  shape.push_back(1);
  Operand codes = make("BitField", {make.reshape(bytes, shape), make.constant(Tensor::of({8 / bits}, shifts))},
                       {{"bits", bits}, {"to", static_cast<std::int64_t>(DType::float32)}});
  if (count < 0) return codes;
  shape.pop_back();
  shape.back() *= 8 / bits;
  const Operand all = make.reshape(codes, shape);
  return shape.back() == count ? all : make.slice(all, bytes.rank() - 1, 0, count);
}

Operand scale_codes(const Composer& make, const Operand& codes, const Operand& scale, const Operand& zero) {
  return make("Dequantize", {codes, scale, zero}, {{"to", static_cast<std::int64_t>(scale.dtype())}});
}

// Dequantises bytes of [..., blocks, bytes of a block] in one pass. The parameters are [..., blocks], or one number.
Operand dequantize_bytes(const Composer& make, const Operand& bytes, std::int64_t bits, const Operand& scale,
                         const Operand& zero) {
  Shape of_block(bytes.shape().begin(), bytes.shape().end() - 1);
  of_block.insert(of_block.end(), {1, 1});
  return scale_codes(make, unpacked(make, bytes, bits, -1), make.reshape(scale, of_block),
                     zero.rank() == 0 ? zero : make.reshape(zero, of_block));
}

// A file may also give it flat, or as a matrix with the same first axis.
void require_size(const Call& call, std::size_t input, std::string_view noun, const Shape& shape) {
  if (!call.has_input(input)) return;
  const Shape& given = call.inputs[input].shape();
  const std::int64_t count = TensorType{.shape = shape}.count();
  if (given == shape || given == Shape{count} || given == Shape{shape[0], count / shape[0]}) return;
  throw Error({.cause = concat("the ", noun, " are ", call.inputs[input].type, ", but the attributes call for ", shape),
               .mend = "correct that input, or K, N, bits or block_size"});
}

void require_bytes(const Call& call, std::size_t input) {
  if (call.inputs[input].dtype() == DType::uint8) return;
  throw Error({.cause = concat("input ", input, " is ", call.inputs[input].type), .mend = "pack its codes into uint8"});
}

void check_blocks(const Call& call) {
  const std::int64_t block = call.attrs.integer("block_size");
  if (block < 16 || block > largest_side || !std::has_single_bit(static_cast<std::uint64_t>(block))) {
    throw Error({.cause = concat("block_size is ", block), .mend = "make it a power of two, from 16"});
  }
  const std::int64_t bits = call.attrs.has("bits") ? call.attrs.integer("bits") : 4;
  if (bits == 2 || bits == 4 || bits == 8) return;
  throw Error(
      {.code = ErrorCode::unsupported, .cause = concat("bits is ", bits), .mend = "quantise to 2, 4 or 8 bits"});
}

Types product_with(const Call& call, std::int64_t depth, std::int64_t columns) {
  require_within("K and N", {depth, columns}, 1, largest_side);
  require_type(call, 0, TypeConstraint::floating);
  require_rank(call, 0, 1);
  TensorType type = call.inputs[0].type;
  if (type.shape.back() != depth) {
    throw Error({.cause = concat("input 0 is ", type, ", but the weights have ", depth, " rows"),
                 .mend = concat("make its last size ", depth)});
  }
  type.shape.back() = columns;
  return {type};
}

Types infer_n_bits(const Call& call) {
  if (call.has_input(4) || call.attrs.flag("weight_prepacked")) {
    throw Error({.code = ErrorCode::unsupported,
                 .cause = call.has_input(4) ? "g_idx, which reorders the blocks, is not supported"
                                            : "its weights are packed for ONNX Runtime's GPU kernels",
                 .mend = "quantise the model again without that"});
  }
  check_blocks(call);
  const std::int64_t columns = call.attrs.integer("N");
  const Types types = product_with(call, call.attrs.integer("K"), columns);
  require_within("accuracy_level", {call.attrs.integer("accuracy_level")}, 0, 4);
  const std::int64_t bits = call.attrs.integer("bits");
  const std::int64_t block = call.attrs.integer("block_size");
  const std::int64_t blocks = count_of_parts(call.attrs.integer("K"), block);
  require_bytes(call, 1);
  require_size(call, 1, "weights", {columns, blocks, block * bits / 8});
  require_size(call, 2, "scales", {columns, blocks});
  require_type_of_first(call, 2);
  const bool packs_zeros = call.has_input(3) && call.inputs[3].dtype() == DType::uint8;
  if (!packs_zeros) require_type_of_first(call, 3);
  require_size(call, 3, "zero points", {columns, packs_zeros ? count_of_parts(blocks * bits, 8) : blocks});
  require_shape(call, 5, {columns});
  require_type_of_first(call, 5);
  return types;
}

Operands decompose_n_bits(const Call& call, Expansion& expansion) {
  const Composer make(expansion);
  const std::int64_t bits = call.attrs.integer("bits");
  const std::int64_t block = call.attrs.integer("block_size");
  const std::int64_t depth = call.attrs.integer("K");
  const std::int64_t columns = call.attrs.integer("N");
  const std::int64_t blocks = count_of_parts(depth, block);
  Operand zero = call.has_input(3) ? call.inputs[3] : make.scalar(1 << (bits - 1), DType::float32);
  if (zero.dtype() == DType::uint8)
    zero = unpacked(make, make.reshape(zero, {columns, zero.type.count() / columns}), bits, blocks);
  const Operand bytes = make.reshape(call.inputs[1], {columns, blocks, block * bits / 8});
  const Operand rows =
      make.reshape(dequantize_bytes(make, bytes, bits, call.inputs[2], zero), {columns, blocks * block});
  const Operand product = make("MatMul", {call.inputs[0], make.transpose(make.slice(rows, 1, 0, depth), {1, 0})});
  return {call.has_input(5) ? make("Add", {product, call.inputs[5]}) : product};
}

// Its blocks run through the whole matrix, from one row into the next.
Types infer_bnb4(const Call& call) {
  if (call.attrs.flag("training_mode")) throw training_unsupported();
  check_blocks(call);
  require_within("quant_type", {call.attrs.integer("quant_type")}, 0, 1);
  const std::int64_t depth = call.attrs.integer("K");
  const std::int64_t columns = call.attrs.integer("N");
  const Types types =
      call.attrs.flag("transB") ? product_with(call, depth, columns) : product_with(call, columns, depth);
  require_bytes(call, 1);
  require_size(call, 1, "weights", {count_of_parts(depth * columns, 2)});
  require_size(call, 2, "scales", {count_of_parts(depth * columns, call.attrs.integer("block_size"))});
  require_type_of_first(call, 2);
  return types;
}

Operands decompose_bnb4(const Call& call, Expansion& expansion) {
  const Composer make(expansion);
  const Shape shape{call.attrs.integer("N"), call.attrs.integer("K")};
  const auto flat = [&](const Operand& operand) { return make.reshape(operand, {operand.type.count()}); };
  const std::array<float, 16>& values = bnb4_values(call.attrs.integer("quant_type"));
  const Operand codes = make.cast(unpacked(make, flat(call.inputs[1]), 4, shape[0] * shape[1], true), DType::int32);
  const Operand reals =
      make("Gather", {make.constant(Tensor::of({16}, std::vector(values.begin(), values.end()))), codes});
  const Quantization with{flat(call.inputs[2]), {}, 0, call.attrs.integer("block_size")};
  const Operand rows = make.reshape(scale_in_blocks(make, reals, with), shape);
  return {make("MatMul", {call.inputs[0], call.attrs.flag("transB") ? make.transpose(rows, {1, 0}) : rows})};
}

struct GatheredBlocks {
  int gather_axis;
  int quantize_axis;
  std::int64_t codes_per_element;
  Shape shape;  // In codes.
};

GatheredBlocks gathered_blocks_of(const Call& call) {
  const Operand& data = call.inputs[0];
  GatheredBlocks blocks{normalize_axis(call.attrs.integer("gather_axis"), data.rank()),
                        normalize_axis(call.attrs.integer("quantize_axis"), data.rank()),
                        data.dtype() == DType::uint8 ? 8 / call.attrs.integer("bits") : 1, data.shape()};
  blocks.shape.back() *= blocks.codes_per_element;
  return blocks;
}

Types infer_gathered_blocks(const Call& call) {
  check_blocks(call);
  const Operand& data = call.inputs[0];
  if (!is_narrow_integer(data.dtype())) require_bytes(call, 0);
  if (is_narrow_integer(data.dtype()) && call.attrs.integer("bits") != bits_of(data.dtype())) {
    throw Error({.cause = concat("bits is ", call.attrs.integer("bits"), ", but the table is ", data.type),
                 .mend = concat("make it ", bits_of(data.dtype()))});
  }
  require_type(call, 1, TypeConstraint::index);
  require_type(call, 2, TypeConstraint::floating);
  require_zero_of(data, input_or_none(call, 3));
  auto [gather_axis, quantize_axis, codes_per_element, shape] = gathered_blocks_of(call);
  if (gather_axis == quantize_axis || (codes_per_element > 1 && quantize_axis != data.rank() - 1)) {
    throw Error(
        {.code = ErrorCode::unsupported,
         .cause = concat("it gathers along axis ", gather_axis, " and has its blocks along axis ", quantize_axis),
         .mend = "put the blocks along the last axis, and gather along another"});
  }
  Shape of_scales = shape;
  of_scales[quantize_axis] = count_of_parts(shape[quantize_axis], call.attrs.integer("block_size"));
  require_shape(call, 2, of_scales);
  of_scales.back() = count_of_parts(of_scales.back(), codes_per_element);
  require_shape(call, 3, of_scales);
  shape.insert(shape.erase(shape.begin() + gather_axis), call.inputs[1].shape().begin(), call.inputs[1].shape().end());
  return {{call.inputs[2].dtype(), shape}};
}

// Without zero points, codes that are packed into uint8 are centred, and all others are not.
Operands decompose_gathered_blocks(const Call& call, Expansion& expansion) {
  const Composer make(expansion);
  const auto [gather_axis, quantize_axis, codes_per_element, shape] = gathered_blocks_of(call);
  const std::int64_t bits = call.attrs.integer("bits");
  const bool is_packed = call.inputs[0].dtype() == DType::uint8;
  const auto gather = [&, axis = std::int64_t{gather_axis}](std::size_t input) {
    return make("Gather", {call.inputs[input], call.inputs[1]}, {{"axis", axis}});
  };
  const auto codes_at = [&](std::size_t input, const Shape& of_codes) {
    return is_packed && bits < 8 ? unpacked(make, gather(input), bits, of_codes.back())
                                 : make.cast(gather(input), DType::float32);
  };
  Quantization with{gather(2),
                    {},
                    quantize_axis + (quantize_axis > gather_axis ? call.inputs[1].rank() - 1 : 0),
                    call.attrs.integer("block_size")};
  Operand codes = codes_at(0, shape);
  if (call.has_input(3)) {
    with.zero = codes_at(3, call.inputs[2].shape());
  } else if (is_packed) {
    codes = make("Sub", {codes, make.scalar(1 << (bits - 1), DType::float32)});
  }
  return {scale_in_blocks(make, codes, with)};
}

}  // namespace

const std::array<float, 16>& bnb4_values(std::int64_t quant_type) {
  static constexpr std::array<float, 16> fp4{0, 1 / 192.F,  2 / 3.F,  1,  1 / 3.F,  0.5F,  1 / 6.F,  0.25F,
                                             0, -1 / 192.F, -2 / 3.F, -1, -1 / 3.F, -0.5F, -1 / 6.F, -0.25F};
  static constexpr std::array<float, 16> nf4{
      -1,         -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
      0.0795803F, 0.1609302F,  0.2461123F,   0.33791524F, 0.44070983F,  0.562617F,    0.72295684F,   1};
  return quant_type == 0 ? fp4 : nf4;
}

std::vector<Operator> block_quantization_operators() {
  const auto needed = [](const char* name) { return required(name, AttributeKind::integer); };
  return {
      {.name = "com.microsoft.MatMulNBits",
       .inputs = {3, 6},
       .attributes = {needed("K"), needed("N"), needed("block_size"), integer("bits", 4), integer("accuracy_level", 0),
                      integer("weight_prepacked", 0)},
       .infer = infer_n_bits,
       .decompose = decompose_n_bits,
       .has_parameters = true},
      {.name = "com.microsoft.MatMulBnb4",
       .inputs = {3, 3},
       .attributes = {needed("K"), needed("N"), needed("block_size"), needed("quant_type"), integer("transB", 1),
                      integer("training_mode", 0)},
       .infer = infer_bnb4,
       .decompose = decompose_bnb4,
       .has_parameters = true},
      {.name = "com.microsoft.GatherBlockQuantized",
       .inputs = {3, 4},
       .attributes = {integer("bits", 4), integer("block_size", 128), integer("gather_axis", 0),
                      integer("quantize_axis", 1)},
       .infer = infer_gathered_blocks,
       .decompose = decompose_gathered_blocks,
       .takes_narrow = true},
      // Reals times the Dequantize of constant codes, a scale and maybe a zero point. The codes hold a matrix of [K,N],
      // or with transB of [N,K], maybe padded along K. The scales lie in the same order, or are one number.
      {.name = "DequantizedMatMul",
       .inputs = {3, 4},
       .attributes = {needed("K"), needed("N"), needed("block_size"), needed("transB")},
       .infer = [](const Call& call) { return product_with(call, call.attrs.integer("K"), call.attrs.integer("N")); },
       .internal = true,
       .takes_narrow = true,
       .has_parameters = true},
  };
}

}  // namespace tandem::ops
