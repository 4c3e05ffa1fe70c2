// Rotary position embeddings: pairs of a head's features turn through angles that depend on their place in the
// sequence.

#include <algorithm>

#include "graph/ops/composer.h"

namespace tandem::ops {
namespace {

// The cosines or sines, as [batch or 1, sequence or 1, pairs].
Operand angles_for(const Call& call, const Composer& make, std::size_t input, const Shape& wanted) {
  const Operand& x = call.inputs[0];
  const Operand& cache = call.inputs[input];
  if (cache.dtype() != x.dtype()) {
    throw Error({.cause = concat("input 0 is ", x.type, ", but input ", input, " is ", cache.type),
                 .mend = "give them one element type, with Cast"});
  }
  if (!call.has_input(3)) {
    require_rank(call, input, 3, 3);
    require_shape(call, input, {cache.shape()[0], cache.shape()[1], wanted[2]});
    require_broadcasts_to(call, input, wanted);
    return cache;
  }
  require_rank(call, input, 2, 2);
  require_shape(call, input, {cache.shape()[0], wanted[2]});
  require_type(call, 3, TypeConstraint::index);
  require_rank(call, 3, 2, 2);
  require_broadcasts_to(call, 3, {wanted[0], wanted[1]});
  return make("Gather", {cache, call.inputs[3]});
}

// [batch, heads, sequence, depth] as given, or [batch, sequence, heads, depth].
Operand with_head_axis(const Call& call, const Composer& make) {
  if (call.inputs[0].rank() == 4) return call.inputs[0];
  if (!call.attrs.has("num_heads")) throw Error({.cause = "the input has rank 3", .mend = "give num_heads"});
  return make.split_axis(call.inputs[0], 2, "num_heads", call.attrs.integer("num_heads"));
}

Replacement expand_rotary_embedding(const Call& call, Expansion& expansion) {
  require_type(call, 0, TypeConstraint::floating);
  require_rank(call, 0, 3, 4);
  const Composer make(expansion);
  const Operand x = with_head_axis(call, make);
  const int head_axis = call.inputs[0].rank() == 4 ? 1 : 2;
  const std::int64_t depth = x.shape()[3];
  const std::int64_t given = call.attrs.integer("rotary_embedding_dim");
  require_within("rotary_embedding_dim", {given}, 0, depth);
  const std::int64_t turned = given == 0 ? depth : given;
  if (turned % 2 != 0) {
    throw Error({.cause = concat(turned, " features do not form pairs"), .mend = "make rotary_embedding_dim even"});
  }
  const std::int64_t pairs = turned / 2;
  const auto table = [&](std::size_t input) {
    const Operand angles = angles_for(call, make, input, {x.shape()[0], x.shape()[3 - head_axis], pairs});
    return make("Unsqueeze", {angles, make.list({head_axis})});
  };
  const Operand y = make("RotatePairs", {x, table(1), table(2)}, {{"interleaved", call.attrs.integer("interleaved")}});
  return Operands{make.reshape(y, call.inputs[0].shape())};
}

// ONNX Runtime's positions, as [batch or 1, sequence]. A single number is that of the first token.
Operand token_positions(const Call& call, const Composer& make) {
  const Operand& given = call.inputs[1];
  const Shape& shape = call.inputs[0].shape();
  const std::int64_t tokens = shape[shape.size() - 2];
  require_type(call, 1, TypeConstraint::index);
  if (given.rank() > 1) {
    require_shape(call, 1, {given.shape()[0] == 1 ? 1 : shape[0], tokens});
    return given;
  }
  require_one_element(call, 1);
  const auto number = [&](std::int64_t value) { return make.scalar(static_cast<double>(value), given.dtype()); };
  return make("Add", {make.reshape(given, {1, 1}), make("Range", {number(0), number(tokens), number(1)})});
}

// It takes x, positions, cosines and sines. Without num_heads, a head is as wide as the tables turn.
Replacement expand_microsoft_rotary_embedding(const Call& call, Expansion& expansion) {
  require_type(call, 0, TypeConstraint::floating);
  require_rank(call, 0, 3, 4);
  for (const std::size_t table : {2, 3}) {
    require_type_of_first(call, table);
    require_rank(call, table, 2, 2);
  }
  require_shape(call, 3, call.inputs[2].shape());
  const Operand& x = call.inputs[0];
  const std::int64_t turned = 2 * call.inputs[2].shape()[1];
  const std::int64_t given = call.attrs.integer("rotary_embedding_dim");
  std::int64_t heads = x.rank() == 4 ? 1 : call.attrs.integer("num_heads");
  if (heads == 0 && given != 0)
    throw Error({.cause = "it has rotary_embedding_dim alone", .mend = "give num_heads too"});
  if (heads == 0) heads = std::max<std::int64_t>(x.shape().back() / std::max<std::int64_t>(turned, 1), 1);
  require_within("num_heads", {heads}, 1, largest_size);
  if (given != 0 ? given != turned : x.shape().back() / heads != turned) {
    throw Error({.cause = concat("the tables turn ", turned, " features, but each head has ",
                                 given != 0 ? given : x.shape().back() / heads, " to turn"),
                 .mend = "give the tables a column for each pair, or correct rotary_embedding_dim and num_heads"});
  }
  const Composer make(expansion);
  return Operands{make(
      "RotaryEmbedding", {x, call.inputs[2], call.inputs[3], token_positions(call, make)},
      {{"interleaved", call.attrs.integer("interleaved")}, {"rotary_embedding_dim", given}, {"num_heads", heads}})};
}

// A pair (a, b) becomes (a, b) * (cos, cos) + (b, a) * (-sin, sin). Its two members get an axis of their own.
Operands decompose_rotation(const Call& call, Expansion& expansion) {
  const Composer make(expansion);
  const Operand& x = call.inputs[0];
  const Operand& cos = call.inputs[1];
  const Operand& sin = call.inputs[2];
  const std::int64_t pairs = cos.shape()[3];
  const int member_axis = call.attrs.flag("interleaved") ? 4 : 3;
  const auto for_members = [&](const Operand& first, const Operand& second) {
    const Operand axes = make.list({member_axis});
    return make("Concat", {make("Unsqueeze", {first, axes}), make("Unsqueeze", {second, axes})},
                {{"axis", member_axis}});
  };
  Shape shape{x.shape()[0], x.shape()[1], x.shape()[2], pairs, pairs};
  shape[member_axis] = 2;
  const Operand paired = make.reshape(make.slice(x, 3, 0, 2 * pairs), shape);
  const Operand swapped = make.slice(paired, member_axis, 1, -3, -1);
  const Operand sum = make("Add", {make("Mul", {paired, for_members(cos, cos)}),
                                   make("Mul", {swapped, for_members(make("Neg", {sin}), sin)})});
  const Operand turned = make.reshape(sum, {shape[0], shape[1], shape[2], 2 * pairs});
  if (turned.shape() == x.shape()) return {turned};
  return {make("Concat", {turned, make.slice(x, 3, 2 * pairs, x.shape()[3])}, {{"axis", 3}})};
}

}  // namespace

std::vector<Operator> rotary_operators() {
  return {{.name = "RotaryEmbedding",
           .inputs = {3, 4},
           .attributes = {integer("interleaved", 0), integer("rotary_embedding_dim", 0),
                          optional("num_heads", AttributeKind::integer)},
           .expand = expand_rotary_embedding},
          // As in ONNX Runtime, scale and is_packed_batching change no result.
          {.name = "com.microsoft.RotaryEmbedding",
           .inputs = {4, 4},
           .attributes = {integer("interleaved", 0), integer("rotary_embedding_dim", 0), integer("num_heads", 0),
                          real("scale", 1), integer("is_packed_batching", 0)},
           .expand = expand_microsoft_rotary_embedding},
          // Turns the first pairs of the last of four axes. The cosines and sines have one element for each pair there,
          // and broadcast along the other axes.
          {.name = "RotatePairs",
           .inputs = {3, 3},
           .attributes = {integer("interleaved", 0)},
           .infer = [](const Call& call) { return Types{call.inputs[0].type}; },
           .decompose = decompose_rotation,
           .internal = true}};
}

}  // namespace tandem::ops
