// Operators that rescale a tensor and keep its shape.

#include "graph/ops/axes.h"
#include "graph/ops/rules.h"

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
    require_type(call, input, Domain::floating);
    if (input > 0) require_shape(call, input, {call.inputs[0].shape()[1]});
  }
  return {call.inputs[0].type};
}

Types infer_softmax(const Call& call) {
  require_type(call, 0, Domain::floating);
  axis_of(call);
  return {call.inputs[0].type};
}

}  // namespace

std::vector<Operator> normalization_operators() {
  return {
      {.name = "BatchNormalization",
       .inputs = {5, 5},
       .outputs = {1, 3},
       .attributes = {real("epsilon", 1e-5F), real("momentum", 0.9F), integer("training_mode", 0)},
       .expand = add_channel_axis,
       .infer = infer_batch_normalization},
      {.name = "LogSoftmax", .attributes = {integer("axis", -1)}, .infer = infer_softmax},
      {.name = "Softmax", .attributes = {integer("axis", -1)}, .infer = infer_softmax},
  };
}

}  // namespace tandem::ops
