// Operators that read or write the places that another input names.

#include "graph/ops/axes.h"
#include "graph/ops/composer.h"

namespace tandem::ops {
namespace {

Types infer_gather(const Call& call) {
  require_type(call, 1, TypeConstraint::index);
  const int axis = axis_of(call);
  const Operand& indices = call.inputs[1];
  TensorType type = call.inputs[0].type;
  if (indices.constant)
    require_within("the index input", integers_of(call, 1), -type.shape[axis], type.shape[axis] - 1);
  type.shape.insert(type.shape.erase(type.shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  return {type};
}

// One constant index picks a view.
Replacement expand_gather(const Call& call, Expansion& expansion) {
  const Operand& data = call.inputs[0];
  const Operand& index = call.inputs[1];
  if (data.constant || !is_floating(data.dtype()) || !index.constant || index.rank() > 0) return std::nullopt;
  const Shape shape = infer_gather(call)[0].shape;
  const int axis = axis_of(call);
  const std::int64_t place = (integers_of(call, 1)[0] + data.shape()[axis]) % data.shape()[axis];
  const Composer make(expansion);
  return Operands{make.reshape(make.slice(data, axis, place, place + 1), shape)};
}

Types infer_gather_elements(const Call& call) {
  const Operand& data = call.inputs[0];
  const Shape& indices = call.inputs[1].shape();
  const int axis = axis_of(call);
  require_type(call, 1, TypeConstraint::index);
  require_rank(call, 1, data.rank(), data.rank());
  for (int other = 0; other < data.rank(); ++other) {
    if (other == axis || indices[other] <= data.shape()[other]) continue;
    throw Error({.cause = concat("the indices ", indices, " exceed the data ", data.shape(), " on axis ", other),
                 .mend = concat("let them be larger only on axis ", axis)});
  }
  return {{data.dtype(), indices}};
}

Types infer_gather_nd(const Call& call) {
  require_type(call, 1, TypeConstraint::index);
  require_rank(call, 0, 1);
  require_rank(call, 1, 1);
  const Operand& data = call.inputs[0];
  const Operand& indices = call.inputs[1];
  const std::int64_t batch_axes = batch_axes_of(call);
  require_within("batch_dims", {batch_axes}, 0, std::min(data.rank(), indices.rank()) - 1);
  Shape shape = indices.shape();
  std::copy_n(data.shape().begin(), batch_axes, shape.begin());
  require_shape(call, 1, shape);
  const std::int64_t tuple = shape.back();
  require_within("the last size of the indices", {tuple}, 1, data.rank() - batch_axes);
  shape.pop_back();
  shape.insert(shape.end(), data.shape().begin() + batch_axes + tuple, data.shape().end());
  return {{data.dtype(), shape}};
}

// A scatter's updates have the type that the matching gather would give.
Operator scattering(std::string name, Types (*gathered)(const Call&), std::vector<AttributeSpec> attributes) {
  const auto infer = [gathered](const Call& call) -> Types {
    require_choice(call, "reduction", {"none", "add", "mul", "max", "min"});
    require_shape(call, 2, gathered(call)[0].shape);
    require_type_of_first(call, 2);
    return {call.inputs[0].type};
  };
  attributes.push_back(text("reduction", "none"));
  return {.name = std::move(name), .inputs = {3, 3}, .attributes = std::move(attributes), .infer = infer};
}

}  // namespace

std::vector<Operator> gather_operators() {
  return {
      {.name = "Gather",
       .inputs = {2, 2},
       .attributes = {integer("axis", 0)},
       .expand = expand_gather,
       .infer = infer_gather,
       .takes_narrow = true},
      {.name = "GatherElements", .inputs = {2, 2}, .attributes = {integer("axis", 0)}, .infer = infer_gather_elements},
      {.name = "GatherND", .inputs = {2, 2}, .attributes = {integer("batch_dims", 0)}, .infer = infer_gather_nd},
      scattering("ScatterElements", infer_gather_elements, {integer("axis", 0)}),
      scattering("ScatterND", infer_gather_nd, {}),
  };
}

}  // namespace tandem::ops
