// Operators that rescale a tensor and keep its shape.

#include "base/reals.h"
#include "graph/ops/axes.h"
#include "graph/ops/composer.h"

namespace tandem::ops {
namespace {

// A vector is a batch with one channel. Kernels see it as a matrix.
Replacement add_channel_axis(const Call& call, Expansion& expansion) {
  if (call.attrs.flag("training_mode") || call.outputs.size() > 1) throw training_unsupported();
  if (call.inputs[0].rank() != 1) return std::nullopt;
  const Operand axes = constant_list(expansion, {1});
  Operands inputs = call.inputs;
  inputs[0] = expansion.add("Unsqueeze", {inputs[0], axes});
  return Operands{expansion.add("Squeeze", {expansion.add(call.op->name, inputs, call.attrs), axes})};
}

Types infer_batch_normalization(const Call& call) {
  require_rank(call, 0, 2);
  for (std::size_t input = 0; input < call.inputs.size(); ++input) {
    require_type(call, input, TypeConstraint::floating);
    if (input > 0) require_shape(call, input, {call.inputs[0].shape()[1]});
  }
  return {call.inputs[0].type};
}

Types infer_softmax(const Call& call) {
  require_type(call, 0, TypeConstraint::floating);
  axis_of(call);
  return {call.inputs[0].type};
}

Types infer_layer_normalization(const Call& call) {
  require_one_type(call, TypeConstraint::floating);
  axis_of(call);
  real_type_of(call, "stash_type");
  require_broadcasts_to(call, 1, call.inputs[0].shape());
  require_broadcasts_to(call, 2, call.inputs[0].shape());
  return {call.inputs[0].type};
}

// The kernels give only the first output.
Replacement split_off_statistics(const Call& call, Expansion& expansion) {
  if (call.outputs.size() == 1) return std::nullopt;
  const Composer make(expansion);
  const Operand y = make(call.op->name, call.inputs, call.attrs);
  const Operand x = make.cast(call.inputs[0], accumulation_type(y.dtype()));
  const Operand axes = make.list(axis_range(axis_of(call), x.rank()));
  const Operand mean = make("ReduceMean", {x, axes});
  const Operand centred = make("Sub", {x, mean});
  const Operand variance = make("ReduceMean", {make("Mul", {centred, centred}), axes});
  const Operand deviation = make("Sqrt", {make("Add", {variance, make.scalar(call.attrs.real("epsilon"), x.dtype())})});
  const DType stash = real_type_of(call, "stash_type");
  return Operands{y, make.cast(mean, stash), make.cast(make("Reciprocal", {deviation}), stash)};
}

Types infer_rms_normalization(const Call& call) {
  require_type(call, 0, TypeConstraint::floating);
  require_type(call, 1, TypeConstraint::floating);
  axis_of(call);
  real_type_of(call, "stash_type");
  require_broadcasts_to(call, 1, call.inputs[0].shape());
  return {{call.inputs[1].dtype(), call.inputs[0].shape()}};
}

// Normalises `x` from axis 2 on. The call's scale and bias, one for each channel, take the shape `channels` at axis 1.
Operand normalize_channels(const Call& call, const Composer& make, const Operand& x, Shape channels) {
  require_one_type(call, TypeConstraint::floating);
  require_shape(call, 1, {call.inputs[0].shape()[1]});
  require_shape(call, 2, {call.inputs[0].shape()[1]});
  channels.resize(x.rank() - 1, 1);
  return make("LayerNormalization", {x, make.reshape(call.inputs[1], channels), make.reshape(call.inputs[2], channels)},
              {{"axis", 2}, {"epsilon", call.attrs.real("epsilon")}});
}

Replacement expand_instance_normalization(const Call& call, Expansion& expansion) {
  require_rank(call, 0, 3);
  return Operands{normalize_channels(call, Composer(expansion), call.inputs[0], {call.inputs[0].shape()[1]})};
}

Replacement expand_group_normalization(const Call& call, Expansion& expansion) {
  require_rank(call, 0, 2);
  const Composer make(expansion);
  const Operand grouped = make.split_axis(call.inputs[0], 1, "num_groups", call.attrs.integer("num_groups"));
  const Operand y = normalize_channels(call, make, grouped, {grouped.shape()[1], grouped.shape()[2]});
  return Operands{make.reshape(y, call.inputs[0].shape())};
}

// The mean square over neighbouring channels is a pool, once the channels are a spatial axis.
Replacement expand_lrn(const Call& call, Expansion& expansion) {
  require_type(call, 0, TypeConstraint::floating);
  require_rank(call, 0, 2);
  const std::int64_t size = call.attrs.integer("size");
  require_within("size", {size}, 1, largest_size);
  if (call.inputs[0].type.count() == 0) return call.inputs;
  const Composer make(expansion);
  const Operand x = make.cast(call.inputs[0], accumulation_type(call.inputs[0].dtype()));
  const auto number = [&](std::string_view name) { return make.scalar(call.attrs.real(name), x.dtype()); };
  const Operand squares = make.reshape(make("Mul", {x, x}), {x.shape()[0], 1, x.shape()[1], -1});
  const Operand means =
      make("AveragePool", {squares},
           {{"kernel_shape", Ints{size, 1}}, {"pads", Ints{(size - 1) / 2, 0, size / 2, 0}}, {"count_include_pad", 1}});
  const Operand base = make("Add", {make("Mul", {make.reshape(means, x.shape()), number("alpha")}), number("bias")});
  return Operands{make.cast(make("Div", {x, make("Pow", {base, number("beta")})}), call.inputs[0].dtype())};
}

}  // namespace

std::vector<Operator> normalization_operators() {
  const AttributeSpec epsilon = real("epsilon", 1e-5F);
  const AttributeSpec stash_type = integer("stash_type", 1);  // Statistics are always summed in float32 or better.
  return {
      {.name = "BatchNormalization",
       .inputs = {5, 5},
       .outputs = {1, 3},
       .attributes = {epsilon, real("momentum", 0.9F), integer("training_mode", 0)},
       .expand = add_channel_axis,
       .infer = infer_batch_normalization},
      {.name = "LayerNormalization",
       .inputs = {2, 3},
       .outputs = {1, 3},
       .attributes = {integer("axis", -1), epsilon, stash_type},
       .expand = split_off_statistics,
       .infer = infer_layer_normalization},
      {.name = "RMSNormalization",
       .inputs = {2, 2},
       .attributes = {integer("axis", -1), epsilon, stash_type},
       .infer = infer_rms_normalization},
      {.name = "GroupNormalization",
       .inputs = {3, 3},
       .attributes = {required("num_groups", AttributeKind::integer), epsilon, stash_type},
       .expand = expand_group_normalization},
      {.name = "InstanceNormalization",
       .inputs = {3, 3},
       .attributes = {epsilon},
       .expand = expand_instance_normalization},
      {.name = "LRN",
       .attributes = {required("size", AttributeKind::integer), real("alpha", 1e-4F), real("beta", 0.75F),
                      real("bias", 1)},
       .expand = expand_lrn},
      {.name = "LogSoftmax", .attributes = {integer("axis", -1)}, .infer = infer_softmax},
      {.name = "Softmax", .attributes = {integer("axis", -1)}, .infer = infer_softmax},
  };
}

}  // namespace tandem::ops
