// Operators that move elements to new places without changing them.

#include <algorithm>

#include "graph/ops/axes.h"
#include "graph/ops/rules.h"

namespace tandem::ops {
namespace {

Types infer_concat(const Call& call) {
  require_one_type(call, Domain::any);
  const int axis = axis_of(call);
  TensorType joined = call.inputs[0].type;
  for (std::size_t input = 1; input < call.inputs.size(); ++input) {
    require_rank(call, input, joined.rank(), joined.rank());
    Shape wanted = joined.shape;
    wanted[axis] = call.inputs[input].shape()[axis];
    require_shape(call, input, wanted);
    joined.shape[axis] += wanted[axis];
    joined.count();  // Refuses a size before it can overflow.
  }
  return {joined};
}

Replacement skip_lone_concat(const Call& call, Expansion& /*expansion*/) {
  axis_of(call);
  return call.inputs.size() == 1 ? Replacement(call.inputs) : std::nullopt;
}

Types infer_pad(const Call& call) {
  require_choice(call, "mode", {"constant", "reflect", "edge", "wrap"});
  TensorType type = call.inputs[0].type;
  require_single(call, 2);
  if (call.has_input(2) && call.inputs[2].dtype() != type.dtype) {
    throw Error({.cause = concat("the input is ", type, ", but the value to pad with is ", call.inputs[2].dtype()),
                 .mend = "give them one element type, with Cast"});
  }
  const auto [begin, end] = padding_of(call);
  const bool repeats_input = call.attrs.text("mode") != "constant";
  for (int axis = 0; axis < type.rank(); ++axis) {
    std::int64_t& size = type.shape[axis];
    const std::int64_t kept = size + std::min<std::int64_t>(begin[axis], 0) + std::min<std::int64_t>(end[axis], 0);
    size += begin[axis] + end[axis];
    if (size < 0 || (repeats_input && size > 0 && kept <= 0)) {
      throw Error({.cause = concat("the pads ", begin[axis], " and ", end[axis], " leave nothing of axis ", axis,
                                   " of ", call.inputs[0].shape(), " to pad"),
                   .mend = "crop less; only the constant mode can pad an empty axis"});
    }
  }
  return {type};
}

Types infer_gather(const Call& call) {
  require_type(call, 1, Domain::index);
  const int axis = axis_of(call);
  const Operand& indices = call.inputs[1];
  TensorType type = call.inputs[0].type;
  if (indices.constant)
    require_within("the index input", integers_of(call, 1), -type.shape[axis], type.shape[axis] - 1);
  type.shape.insert(type.shape.erase(type.shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  return {type};
}

Types infer_reorder(const Call& call) {
  const Shape& shape = call.inputs[0].shape();
  const Ints& strides = call.attrs.integers("strides");
  require_length("strides", strides, shape.size());
  if (!is_dense(shape, strides)) {
    throw Error({.code = ErrorCode::internal, .cause = concat("the strides ", strides, " are not dense for ", shape)});
  }
  return {call.inputs[0].type};
}

}  // namespace

std::vector<Operator> indexing_operators() {
  return {
      {.name = "Concat",
       .inputs = {1, Arity::unbounded},
       .attributes = {required("axis", AttributeKind::integer)},
       .expand = skip_lone_concat,
       .infer = infer_concat},
      {.name = "Gather", .inputs = {2, 2}, .attributes = {integer("axis", 0)}, .infer = infer_gather},
      {.name = "Pad",
       .inputs = {2, 4},
       .attributes = {text("mode", "constant")},
       .shape_inputs = {1, 3},
       .infer = infer_pad},
      {.name = "Reorder",
       .attributes = {required("strides", AttributeKind::integers)},
       .infer = infer_reorder,
       .internal = true},
  };
}

}  // namespace tandem::ops
