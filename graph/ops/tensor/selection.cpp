// Operators that pick out some elements by their values.

#include <algorithm>

#include "graph/ops/axes.h"
#include "graph/ops/rules.h"

namespace tandem::ops {
namespace {

TensorType true_size_type() { return {DType::int64, {1}}; }

Types infer_top_k(const Call& call) {
  require_type(call, 0, TypeConstraint::number);
  require_one_element(call, 1);
  Shape shape = call.inputs[0].shape();
  std::int64_t& size = shape[axis_of(call)];
  const Ints k = integers_of(call, 1);
  require_within("K", k, 0, size);
  size = k[0];
  return {{call.inputs[0].dtype(), shape}, {DType::int64, shape}};
}

Types infer_padded_non_zero(const Call& call) {
  return {{DType::int64, {call.inputs[0].rank(), call.inputs[0].type.count()}}, true_size_type()};
}

Types infer_padded_suppression(const Call& call) {
  for (const std::size_t input : {0, 1}) require_rank(call, input, 3, 3);
  for (const std::size_t input : {2, 3, 4}) require_one_element(call, input);
  for (const std::size_t input : {0, 1, 3, 4}) {
    if (call.has_input(input)) require_type(call, input, TypeConstraint::floating);
  }
  require_within("center_point_box", {call.attrs.integer("center_point_box")}, 0, 1);
  const Shape& scores = call.inputs[1].shape();
  require_shape(call, 0, {scores[0], scores[2], 4});

  Shape most = scores;
  if (!call.has_input(2)) {
    most[2] = 0;
  } else if (call.inputs[2].constant) {
    most[2] = std::clamp<std::int64_t>(integers_of(call, 2)[0], 0, most[2]);
  } else {
    require_type(call, 2, TypeConstraint::index);
  }
  return {{DType::int64, {TensorType{.shape = most}.count(), 3}}, true_size_type()};
}

// Adds `op`, whose output has as many entries along `axis` as it finds, and the padded form that `infer` describes.
void add_with_padded_form(std::vector<Operator>& family, Operator op, int axis, Types (*infer)(const Call&)) {
  op.padded = {"Padded" + op.name, axis};
  family.push_back({.name = op.padded->op,
                    .inputs = op.inputs,
                    .outputs = {2, 2},
                    .attributes = op.attributes,
                    .infer = infer,
                    .internal = true});
  family.push_back(std::move(op));
}

}  // namespace

std::vector<Operator> selection_operators() {
  std::vector<Operator> family{{.name = "TopK",
                                .inputs = {2, 2},
                                .outputs = {2, 2},
                                .attributes = {integer("axis", -1), integer("largest", 1), integer("sorted", 1)},
                                .shape_inputs = {1},
                                .infer = infer_top_k}};
  add_with_padded_form(family, {.name = "NonZero"}, 1, infer_padded_non_zero);
  add_with_padded_form(family,
                       {.name = "NonMaxSuppression", .inputs = {2, 5}, .attributes = {integer("center_point_box", 0)}},
                       0, infer_padded_suppression);
  return family;
}

}  // namespace tandem::ops
