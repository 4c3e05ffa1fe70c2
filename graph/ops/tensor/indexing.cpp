// Operators that move elements to new places without changing them.

#include <algorithm>

#include "graph/ops/axes.h"
#include "graph/ops/composer.h"

namespace tandem::ops {
namespace {

Types infer_concat(const Call& call) {
  require_one_type(call, TypeConstraint::any);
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
  require_one_element(call, 2);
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

// Exporters leave such a Pad wherever a size might not have been a multiple of a window.
std::optional<std::vector<Operand>> skip_empty_pad(const Call& call, Expansion& /*expansion*/) {
  infer_pad(call);
  const auto [begin, end] = padding_of(call);
  const Ints none(begin.size(), 0);
  return begin == none && end == none ? std::optional(std::vector{call.inputs[0]}) : std::nullopt;
}

Types infer_trilu(const Call& call) {
  require_rank(call, 0, 2);
  require_one_element(call, 1);
  if (call.has_input(1)) require_type(call, 1, TypeConstraint::index);
  return {call.inputs[0].type};
}

// One axis at a time, the innermost first, which keeps the rank low.
Replacement expand_tile(const Call& call, Expansion& expansion) {
  Operand x = call.inputs[0];
  const Ints repeats = integers_of(call, 1);
  require_length("repeats", repeats, x.shape().size());
  require_within("repeats", repeats, 0, largest_size);
  TensorType result = x.type;
  for (int axis = 0; axis < x.rank(); ++axis) {
    result.shape[axis] = TensorType{.shape = {result.shape[axis], repeats[axis]}}.count();
  }
  if (result.count() == 0) return Operands{expansion.constant(Tensor(result))};
  const Composer compose(expansion);
  for (int axis = x.rank(); axis-- > 0;) {
    if (repeats[axis] == 1) continue;
    Shape tiled = x.shape();
    tiled[axis] = result.shape[axis];
    x = compose("Unsqueeze", {x, compose.list({axis})});
    Shape repeated = x.shape();
    repeated[axis] = repeats[axis];
    x = compose.reshape(compose("Expand", {x, compose.list(repeated)}), tiled);
  }
  return Operands{x};
}

std::int64_t block_size_of(const Call& call) {
  require_rank(call, 0, 4, 4);
  require_within("blocksize", {call.attrs.integer("blocksize")}, 1, std::numeric_limits<std::int16_t>::max());
  return call.attrs.integer("blocksize");
}

std::int64_t blocks_along(const Call& call, int axis, std::int64_t block) {
  const Shape& shape = call.inputs[0].shape();
  if (shape[axis] % block == 0) return shape[axis] / block;
  throw Error({.cause = concat("axis ", axis, " of ", shape, " does not divide into blocks of ", block),
               .mend = concat("make its size a multiple of ", block)});
}

// Splits the axes of input 0, puts them in another order, and joins them again.
Operands shuffle_axes(const Call& call, Expansion& expansion, const Shape& split, const Ints& order,
                      const Shape& joined) {
  const Composer compose(expansion);
  return {compose.reshape(compose.transpose(compose.reshape(call.inputs[0], split), order), joined)};
}

Replacement expand_depth_to_space(const Call& call, Expansion& expansion) {
  require_choice(call, "mode", {"DCR", "CRD"});
  const std::int64_t block = block_size_of(call);
  const std::int64_t channels = blocks_along(call, 1, block * block);
  const Shape& x = call.inputs[0].shape();
  const Shape result{x[0], channels, x[2] * block, x[3] * block};
  return call.attrs.text("mode") == "DCR"
             ? shuffle_axes(call, expansion, {x[0], block, block, channels, x[2], x[3]}, {0, 3, 4, 1, 5, 2}, result)
             : shuffle_axes(call, expansion, {x[0], channels, block, block, x[2], x[3]}, {0, 1, 4, 2, 5, 3}, result);
}

Replacement expand_space_to_depth(const Call& call, Expansion& expansion) {
  const std::int64_t block = block_size_of(call);
  const std::int64_t rows = blocks_along(call, 2, block);
  const std::int64_t columns = blocks_along(call, 3, block);
  const Shape& x = call.inputs[0].shape();
  return shuffle_axes(call, expansion, {x[0], x[1], rows, block, columns, block}, {0, 3, 5, 1, 2, 4},
                      {x[0], TensorType{.shape = {x[1], block, block}}.count(), rows, columns});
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
       .infer = infer_concat,
       .takes_narrow = true},
      {.name = "DepthToSpace",
       .attributes = {required("blocksize", AttributeKind::integer), text("mode", "DCR")},
       .expand = expand_depth_to_space},
      {.name = "SpaceToDepth",
       .attributes = {required("blocksize", AttributeKind::integer)},
       .expand = expand_space_to_depth},
      {.name = "Tile", .inputs = {2, 2}, .shape_inputs = {1}, .expand = expand_tile},
      {.name = "Trilu", .inputs = {1, 2}, .attributes = {integer("upper", 1)}, .infer = infer_trilu},
      {.name = "Pad",
       .inputs = {2, 4},
       .attributes = {text("mode", "constant")},
       .shape_inputs = {1, 3},
       .expand = skip_empty_pad,
       .infer = infer_pad,
       .takes_narrow = true},
      {.name = "Reorder",
       .attributes = {required("strides", AttributeKind::integers)},
       .infer = infer_reorder,
       .internal = true},
  };
}

}  // namespace tandem::ops
