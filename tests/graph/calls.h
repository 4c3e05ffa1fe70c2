#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "graph/operator.h"

// Short ways to write a Call in a test.
namespace tandem::test {

inline Operand variable(DType dtype, Shape shape) {
  static ValueId next = 0;
  return {.value = next++, .type = {dtype, std::move(shape)}};
}

inline Operand f32(Shape shape) { return variable(DType::float32, std::move(shape)); }

inline Operand constant(Tensor tensor) {
  Operand operand = variable(tensor.dtype(), tensor.shape());
  operand.constant = std::move(tensor);
  return operand;
}

inline Operand list(const Ints& values) { return constant(Tensor::of({std::ssize(values)}, values)); }

// Its outputs have no types yet.
inline Call untyped_call(std::string_view name, std::vector<Operand> inputs, const Attributes& attrs,
                         std::size_t outputs) {
  const Operator* op = find_operator(name);
  Call call{op, complete_attributes(*op, attrs), std::move(inputs)};
  while (call.outputs.size() < outputs) call.outputs.push_back(f32({}));
  return call;
}

inline Call call(std::string_view name, std::vector<Operand> inputs, const Attributes& attrs = {},
                 std::size_t outputs = 1) {
  Call typed = untyped_call(name, std::move(inputs), attrs, outputs);
  const std::vector<TensorType> types = typed.op->infer(typed);
  for (std::size_t i = 0; i < outputs; ++i) typed.outputs[i].type = types.at(i);
  return typed;
}

// Every index of a shape, in row-major order.
inline std::vector<Ints> indices_of(const Shape& shape) {
  std::vector<Ints> all;
  for (std::int64_t number = 0; number < TensorType{.shape = shape}.count(); ++number) {
    Ints& index = all.emplace_back(shape.size());
    std::int64_t rest = number;
    for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) index[axis] = rest % shape[axis];
  }
  return all;
}

inline std::int64_t place_of(const Ints& index, const Strides& strides) {
  std::int64_t place = 0;
  for (std::size_t axis = 0; axis < index.size(); ++axis) place += index[axis] * strides[axis];
  return place;
}

}  // namespace tandem::test
