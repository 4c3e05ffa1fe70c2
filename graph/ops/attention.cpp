// Attention.

#include "graph/ops/rules.h"

namespace tandem::ops {
namespace {

Types infer_dot_product_attention(const Call& call) {
  Shape shape = call.inputs[0].shape();
  shape.back() = call.inputs[2].shape().back();
  return {{call.inputs[0].dtype(), shape}};
}

Operands decompose_dot_product_attention(const Call& call, Expansion& expansion) {
  const Operand keys = expansion.add("Transpose", {call.inputs[1]}, {{"perm", Ints{0, 1, 3, 2}}});
  Operand scores = expansion.add("MatMul", {call.inputs[0], keys});
  if (const float scale = call.attrs.real("scale"); scale != 1) {
    const Operand factor = expansion.constant(Tensor::of<float>({}, {scale}));
    scores = expansion.add("Mul", {scores, expansion.add("CastLike", {factor, scores})});
  }
  if (call.has_input(3)) scores = expansion.add("Add", {scores, call.inputs[3]});
  return {expansion.add("MatMul", {expansion.add("Softmax", {scores}), call.inputs[2]})};
}

}  // namespace

std::vector<Operator> attention_operators() {
  return {
      // softmax(scale * q k' + mask) v, all of one type. q is [batch, heads, queries, depth], k is [batch, heads, keys,
      // depth], v is [batch, heads, keys, width], and the optional mask broadcasts to [batch, heads, queries, keys].
      {.name = "DotProductAttention",
       .inputs = {3, 4},
       .attributes = {real("scale", 1)},
       .infer = infer_dot_product_attention,
       .decompose = decompose_dot_product_attention,
       .internal = true},
  };
}

}  // namespace tandem::ops
