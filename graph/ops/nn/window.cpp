// Operators that slide a window over the spatial axes of a tensor [N, C, ...].

#include "graph/ops/nn/window.h"

#include <algorithm>

#include "graph/ops/composer.h"

namespace tandem {
namespace ops {
namespace {

// Small enough that the product of two cannot overflow.
constexpr std::int64_t largest_step = std::numeric_limits<std::int32_t>::max();

Ints per_axis(const Call& call, std::string_view name, std::size_t length, std::int64_t least) {
  if (!call.attrs.has(name)) return Ints(length, least);
  const Ints& values = call.attrs.integers(name);
  require_length(name, values, length);
  require_within(name, values, least, largest_step);
  return values;
}

Ints kernel_of(const Call& call, std::size_t axes) {
  if (!call.has_input(1)) return per_axis(call, "kernel_shape", axes, 1);
  require_rank(call, 1, call.inputs[0].rank(), call.inputs[0].rank());
  const Shape& weights = call.inputs[1].shape();
  Ints kernel(weights.begin() + 2, weights.end());
  require_within("the weights' kernel", kernel, 1, largest_step);
  if (call.attrs.has("kernel_shape") && call.attrs.integers("kernel_shape") != kernel) {
    throw Error(
        {.cause = concat("kernel_shape is ", call.attrs.integers("kernel_shape"), ", but the weights are ", weights),
         .mend = concat("make it ", kernel, ", or leave it out")});
  }
  return kernel;
}

// Fills in the output and overhang of one axis, and its pads if they are automatic.
void slide(const Call& call, std::size_t axis, Window& window) {
  const std::int64_t size = call.inputs[0].shape()[axis + 2];
  const std::int64_t stride = window.strides[axis];
  const std::int64_t span = (window.kernel[axis] - 1) * window.dilations[axis] + 1;
  std::int64_t& begin = window.pads_begin[axis];
  std::int64_t& end = window.pads_end[axis];
  std::int64_t& output = window.output[axis];

  if (const std::string& auto_pad = call.attrs.text("auto_pad"); auto_pad.starts_with("SAME")) {
    output = (size + stride - 1) / stride;
    const std::int64_t total = std::max<std::int64_t>(0, (output - 1) * stride + span - size);
    begin = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    end = total - begin;
    return;
  }
  const bool round_up = call.attrs.has("ceil_mode") && call.attrs.flag("ceil_mode");
  const std::int64_t padded = begin + size + end;
  const std::int64_t room = padded - span + (round_up ? stride - 1 : 0);
  if (room < 0) {
    throw Error({.cause = concat("the window spans ", span, " on axis ", axis + 2, ", but the input ",
                                 call.inputs[0].shape(), " has only ", padded, " there with its padding"),
                 .mend = "use a larger input, more padding or a smaller kernel"});
  }
  output = room / stride + 1;
  if (round_up && (output - 1) * stride >= begin + size) --output;  // It would start in the padding.
  window.overhang[axis] = std::max<std::int64_t>(0, (output - 1) * stride + span - padded);
}

// The same for ConvTranspose.
void spread(const Call& call, std::size_t axis, Window& window) {
  const std::int64_t size = call.inputs[0].shape()[axis + 2];
  require_within("the input's spatial shape", {size}, 0, largest_step);
  const std::size_t axes = window.kernel.size();
  const std::int64_t covered =
      (size - 1) * window.strides[axis] + (window.kernel[axis] - 1) * window.dilations[axis] + 1;
  const std::int64_t whole = covered + per_axis(call, "output_padding", axes, 0)[axis];
  const std::string& auto_pad = call.attrs.text("auto_pad");
  std::int64_t& begin = window.pads_begin[axis];
  std::int64_t& output = window.output[axis];

  if (call.attrs.has("output_shape") || auto_pad.starts_with("SAME")) {
    output =
        call.attrs.has("output_shape") ? per_axis(call, "output_shape", axes, 0)[axis] : size * window.strides[axis];
    const std::int64_t total = std::max<std::int64_t>(0, whole - output);
    begin = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
  } else {
    output = whole - begin - window.pads_end[axis];
  }
  if (output < 0) {
    throw Error({.cause = concat("the pads take ", whole - output, " from axis ", axis + 2,
                                 " of the output, which has ", whole),
                 .mend = "use a larger input or smaller pads"});
  }
  window.pads_end[axis] = covered - begin - output;
}

Shape output_shape(const Call& call, std::int64_t channels, const Window& window) {
  Shape shape = window.output;
  shape.insert(shape.begin(), {call.inputs[0].shape()[0], channels});
  return shape;
}

std::int64_t groups_of(const Call& call) {
  require_within("group", {call.attrs.integer("group")}, 1, largest_step);
  return call.attrs.integer("group");
}

Types infer_conv(const Call& call) {
  require_one_type(call, TypeConstraint::floating);
  const Window window = window_of(call);
  const Shape& x = call.inputs[0].shape();
  const Shape& w = call.inputs[1].shape();
  const std::int64_t groups = groups_of(call);
  if (x[1] % groups != 0 || x[1] / groups != w[1]) {
    throw Error({.cause = concat("the input ", x, " has ", x[1], " channels, but the weights ", w,
                                 " with group=", groups, " take ", w[1], " per group"),
                 .mend = concat("make the weights' second size times group equal ", x[1],
                                "; if the input is NHWC, transpose it to NCHW")});
  }
  if (w[0] % groups != 0) {
    throw Error({.cause = concat("the weights ", w, " have ", w[0], " filters, for group=", groups),
                 .mend = "make the number of filters a multiple of group"});
  }
  require_shape(call, 2, {w[0]});
  return {{call.inputs[0].dtype(), output_shape(call, w[0], window)}};
}

Types infer_conv_transpose(const Call& call) {
  require_one_type(call, TypeConstraint::floating);
  const Window window = window_of(call);
  const Shape& x = call.inputs[0].shape();
  const Shape& w = call.inputs[1].shape();
  const std::int64_t groups = groups_of(call);
  if (x[1] != w[0] || x[1] % groups != 0) {
    throw Error({.cause = concat("the input ", x, " has ", x[1], " channels, but the weights ", w, " take ", w[0],
                                 ", with group=", groups),
                 .mend = "make the weights' first size equal the input's channels, and a multiple of group"});
  }
  const std::int64_t channels = TensorType{.shape = {w[1], groups}}.count();
  require_shape(call, 2, {channels});
  return {{call.inputs[0].dtype(), output_shape(call, channels, window)}};
}

// One matrix product gives each input point's patch of the output. The weights are only reshaped, which is free.
Operands decompose_conv_transpose(const Call& call, Expansion& expansion) {
  const Window window = window_of(call);
  const Shape& x = call.inputs[0].shape();
  const Shape& w = call.inputs[1].shape();
  const std::int64_t groups = call.attrs.integer("group");
  const std::int64_t points = TensorType{.shape = {x.begin() + 2, x.end()}}.count();
  const std::int64_t patch = TensorType{.shape = {w.begin() + 1, w.end()}}.count();
  const Composer compose(expansion);
  const Operand image = compose.reshape(call.inputs[0], {x[0], groups, x[1] / groups, points});
  const Operand weights = compose.reshape(call.inputs[1], {groups, w[0] / groups, patch});
  // Patches this small would leave the product's vectors nearly empty, so the points make its columns.
  constexpr std::int64_t least_columns = 16;
  const Operand patches =
      patch < least_columns
          ? compose.transpose(compose("MatMul", {compose.transpose(weights, {0, 2, 1}), image}), {0, 1, 3, 2})
          : compose("MatMul", {compose.transpose(image, {0, 1, 3, 2}), weights});
  Shape shape = x;
  shape[1] = groups;
  shape.insert(shape.end(), w.begin() + 1, w.end());
  const Operand bias = call.has_input(2) ? call.inputs[2] : Operand();
  Ints tails;
  for (std::size_t axis = 2; axis < x.size(); ++axis) {
    tails.push_back(call.outputs[0].shape()[axis] - x[axis] * window.strides[axis - 2]);
  }
  return {compose("OverlapAdd", {compose.reshape(patches, shape), bias},
                  {{"strides", window.strides},
                   {"dilations", window.dilations},
                   {"pads_begin", window.pads_begin},
                   {"tails", tails}})};
}

Types infer_overlap_add(const Call& call) {
  const Shape& patches = call.inputs[0].shape();
  const Ints& tails = call.attrs.integers("tails");
  Shape shape{patches[0], patches[1] * patches[2 + tails.size()]};
  for (std::size_t axis = 0; axis < tails.size(); ++axis) {
    shape.push_back(patches[2 + axis] * call.attrs.integers("strides")[axis] + tails[axis]);
  }
  return {{call.inputs[0].dtype(), shape}};
}

Types infer_pool(const Call& call) {
  require_type(call, 0, call.is("MaxPool") ? TypeConstraint::number : TypeConstraint::floating);
  const Window window = window_of(call);
  const Shape shape = output_shape(call, call.inputs[0].shape()[1], window);
  Types types{{call.inputs[0].dtype(), shape}};
  if (call.outputs.size() > 1) types.push_back({DType::int64, shape});
  return types;
}

std::vector<AttributeSpec> with_window(std::vector<AttributeSpec> own) {
  own.push_back(text("auto_pad", "NOTSET"));
  for (const char* name : {"dilations", "pads", "strides"}) own.push_back(optional(name, AttributeKind::integers));
  return own;
}

}  // namespace

std::vector<AttributeSpec> convolution_attributes() {
  return with_window({optional("kernel_shape", AttributeKind::integers), integer("group", 1)});
}

std::vector<Operator> window_operators() {
  const AttributeSpec kernel = required("kernel_shape", AttributeKind::integers);
  return {
      {.name = "Conv", .inputs = {2, 3}, .attributes = convolution_attributes(), .infer = infer_conv},
      {.name = "ConvTranspose",
       .inputs = {2, 3},
       .attributes = with_window({optional("kernel_shape", AttributeKind::integers), integer("group", 1),
                                  optional("output_padding", AttributeKind::integers),
                                  optional("output_shape", AttributeKind::integers)}),
       .infer = infer_conv_transpose,
       .decompose = decompose_conv_transpose},
      // Adds up patches [N, groups, points..., channels of a group, kernel...] and a bias, as ConvTranspose lays them.
      // Each spatial size of the output is its points times its stride, plus its tail.
      {.name = "OverlapAdd",
       .inputs = {1, 2},
       .attributes = {required("strides", AttributeKind::integers), required("dilations", AttributeKind::integers),
                      required("pads_begin", AttributeKind::integers), required("tails", AttributeKind::integers)},
       .infer = infer_overlap_add,
       .internal = true},
      {.name = "AveragePool",
       .attributes = with_window({kernel, integer("ceil_mode", 0), integer("count_include_pad", 0)}),
       .infer = infer_pool},
      {.name = "MaxPool",
       .outputs = {1, 2},
       .attributes = with_window({kernel, integer("ceil_mode", 0), integer("storage_order", 0)}),
       .infer = infer_pool},
  };
}

}  // namespace ops

Window window_of(const Call& call) {
  using namespace ops;
  require_rank(call, 0, 3, 5);
  require_choice(call, "auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  const std::size_t axes = call.inputs[0].shape().size() - 2;
  const Ints pads = per_axis(call, "pads", 2 * axes, 0);
  if (call.attrs.text("auto_pad") != "NOTSET" && pads != Ints(2 * axes, 0)) {
    throw Error({.cause = concat("it has both pads ", pads, " and auto_pad ", call.attrs.text("auto_pad")),
                 .mend = "remove one of them"});
  }
  Window window{.kernel = kernel_of(call, axes),
                .strides = per_axis(call, "strides", axes, 1),
                .dilations = per_axis(call, "dilations", axes, 1),
                .pads_begin = {pads.begin(), pads.begin() + axes},
                .pads_end = {pads.begin() + axes, pads.end()},
                .overhang = Ints(axes, 0),
                .output = Ints(axes, 0)};
  for (std::size_t axis = 0; axis < axes; ++axis) (call.is("ConvTranspose") ? spread : slide)(call, axis, window);
  return window;
}

bool is_pointwise(const Call& conv) {
  const Window window = window_of(conv);
  const Ints ones(window.kernel.size(), 1);
  const Ints zeros(window.kernel.size(), 0);
  return conv.attrs.integer("group") == 1 && window.kernel == ones && window.strides == ones &&
         window.pads_begin == zeros && window.pads_end == zeros;
}

}  // namespace tandem
