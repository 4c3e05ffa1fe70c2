// Operators that compute nothing: each stands for its input, or for a constant.

#include <algorithm>

#include "graph/ops/rules.h"

namespace tandem::ops {
namespace {

Replacement pass_through(const Call& call, Expansion& /*expansion*/) { return Operands{call.inputs[0]}; }

bool is_constant_zero(const Call& call, std::size_t input) {
  if (!call.has_input(input) || !call.inputs[input].constant) return false;
  const Tensor& tensor = call.inputs[input].constant;
  return std::all_of(tensor.data(), tensor.data() + tensor.bytes(), [](std::byte byte) { return byte == std::byte{}; });
}

Replacement expand_dropout(const Call& call, Expansion& expansion) {
  require_one_element(call, 1);
  require_one_element(call, 2);
  const bool training = call.has_input(2) && !is_constant_zero(call, 2);
  if (training && !is_constant_zero(call, 1)) throw training_unsupported();
  Operands outputs{call.inputs[0]};
  if (call.outputs.size() > 1) {
    const Operand shape = constant_list(expansion, call.inputs[0].shape());
    outputs.push_back(expansion.add("Expand", {expansion.constant(Tensor::of<bool>({}, {true})), shape}));
  }
  return outputs;
}

Replacement expand_shape(const Call& call, Expansion& expansion) {
  const Shape& shape = call.inputs[0].shape();
  const std::int64_t rank = std::ssize(shape);
  const auto place = [rank](std::int64_t axis) {
    return std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const std::int64_t start = place(call.attrs.integer("start"));
  const std::int64_t end = std::max(start, call.attrs.has("end") ? place(call.attrs.integer("end")) : rank);
  return Operands{constant_list(expansion, {shape.begin() + start, shape.begin() + end})};
}

Replacement expand_size(const Call& call, Expansion& expansion) {
  return Operands{expansion.constant(Tensor::of<std::int64_t>({}, {call.inputs[0].type.count()}))};
}

Tensor tensor_of(const Attribute& value) {
  if (const auto* number = std::get_if<float>(&value)) return Tensor::of<float>({}, {*number});
  if (const auto* number = std::get_if<std::int64_t>(&value)) return Tensor::of<std::int64_t>({}, {*number});
  if (const auto* list = std::get_if<Floats>(&value)) return Tensor::of({std::ssize(*list)}, *list);
  if (const auto* list = std::get_if<Ints>(&value)) return Tensor::of({std::ssize(*list)}, *list);
  return std::get<Tensor>(value);
}

Replacement expand_constant(const Call& call, Expansion& expansion) {
  const Attributes::Map& values = call.attrs.entries();
  if (values.size() != 1) {
    throw Error({.cause = concat("it has ", values.size(), " values"),
                 .mend = "give exactly one of value, value_float, value_floats, value_int and value_ints"});
  }
  return Operands{expansion.constant(tensor_of(values.begin()->second))};
}

Replacement expand_constant_of_shape(const Call& call, Expansion& expansion) {
  const Tensor value = call.attrs.has("value") ? call.attrs.tensor("value") : Tensor::of<float>({}, {0});
  if (value.count() != 1) throw Error({.cause = concat("the value is ", value.type()), .mend = "give it one element"});
  Tensor scalar({value.dtype(), {}});
  std::copy_n(value.data(), value.bytes(), scalar.data());
  return Operands{expansion.add("Expand", {expansion.at_run_time(expansion.constant(scalar)), call.inputs[0]})};
}

}  // namespace

std::vector<Operator> value_operators() {
  using enum AttributeKind;
  return {
      {.name = "Identity", .expand = pass_through},
      {.name = "Copy", .attributes = {required("from", text), required("to", text)}, .expand = pass_through},
      {.name = "Dropout",
       .inputs = {1, 3},
       .outputs = {1, 2},
       .attributes = {optional("seed", integer)},
       .shape_inputs = {1, 2},
       .expand = expand_dropout},
      {.name = "Shape",
       .attributes = {ops::integer("start", 0), optional("end", integer)},
       .expand = expand_shape,
       .reads_only_types = true},
      {.name = "Size", .expand = expand_size, .reads_only_types = true},
      {.name = "Constant",
       .inputs = {0, 0},
       .attributes = {optional("value", tensor), optional("value_float", real), optional("value_floats", reals),
                      optional("value_int", integer), optional("value_ints", integers)},
       .expand = expand_constant},
      {.name = "ConstantOfShape",
       .attributes = {optional("value", tensor)},
       .shape_inputs = {0},
       .expand = expand_constant_of_shape},
  };
}

}  // namespace tandem::ops
