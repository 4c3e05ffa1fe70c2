#include "graph/ops/rules.h"

#include <algorithm>
#include <array>
#include <utility>

namespace tandem::ops {
namespace {

bool contains(TypeConstraint constraint, DType dtype) {
  const bool index = dtype == DType::int32 || dtype == DType::int64;
  switch (constraint) {
    case TypeConstraint::floating:
      return is_floating(dtype);
    case TypeConstraint::signed_number:
      return is_floating(dtype) || index || dtype == DType::int8 || dtype == DType::int16;
    case TypeConstraint::number:
      return dtype != DType::boolean;
    case TypeConstraint::index:
      return index;
    case TypeConstraint::boolean:
      return dtype == DType::boolean;
    default:
      return true;
  }
}

std::string_view describe(TypeConstraint constraint) {
  constexpr std::array<std::string_view, 6> names{"a floating-point type",
                                                  "a floating-point or signed integer type",
                                                  "a floating-point or integer type",
                                                  "int32 or int64",
                                                  "bool",
                                                  "any type"};
  return names.at(static_cast<std::size_t>(constraint));
}

std::string describe(const Call& call, std::size_t input) {
  return concat("input ", input, " is ", call.inputs[input].type);
}

}  // namespace

AttributeSpec integer(std::string name, std::int64_t default_value) {
  return {std::move(name), AttributeKind::integer, default_value};
}
AttributeSpec real(std::string name, float default_value) {
  return {std::move(name), AttributeKind::real, default_value};
}
AttributeSpec text(std::string name, std::string default_value) {
  return {std::move(name), AttributeKind::text, std::move(default_value)};
}
AttributeSpec optional(std::string name, AttributeKind kind) { return {std::move(name), kind}; }
AttributeSpec required(std::string name, AttributeKind kind) { return {std::move(name), kind, std::nullopt, true}; }

void require_type(const Call& call, std::size_t input, TypeConstraint constraint) {
  if (contains(constraint, call.inputs[input].dtype())) return;
  throw Error({.cause = concat(describe(call, input), ", but ", call.op->name, " needs ", describe(constraint)),
               .mend = "convert it with Cast"});
}

void require_one_type(const Call& call, TypeConstraint constraint) {
  require_type(call, 0, constraint);
  for (std::size_t input = 1; input < call.inputs.size(); ++input) require_type_of_first(call, input);
}

void require_type_of_first(const Call& call, std::size_t input) {
  if (!call.has_input(input) || call.inputs[input].dtype() == call.inputs[0].dtype()) return;
  throw Error({.cause = concat(describe(call, 0), ", but ", describe(call, input)),
               .mend = "give them one element type, with Cast"});
}

void require_rank(const Call& call, std::size_t input, int least, int most) {
  const int rank = call.inputs[input].rank();
  if (rank >= least && rank <= most) return;
  const std::string upper = most == Arity::unbounded ? " or more" : concat(" to ", most);
  throw Error({.cause = concat(describe(call, input), ", of rank ", rank),
               .mend = concat("give it rank ", least, least == most ? "" : upper)});
}

void require_shape(const Call& call, std::size_t input, const Shape& shape) {
  if (!call.has_input(input) || call.inputs[input].shape() == shape) return;
  throw Error({.cause = describe(call, input), .mend = concat("give it the shape ", shape)});
}

void require_one_element(const Call& call, std::size_t input) {
  if (!call.has_input(input) || (call.inputs[input].type.count() == 1 && call.inputs[input].rank() <= 1)) return;
  throw Error({.cause = describe(call, input), .mend = "make it a scalar"});
}

void require_broadcasts_to(const Call& call, std::size_t input, const Shape& shape) {
  if (!call.has_input(input) || broadcast(call.inputs[input].shape(), shape) == shape) return;
  throw Error({.cause = describe(call, input), .mend = concat("give it a shape that broadcasts to ", shape)});
}

void require_length(std::string_view name, const Ints& values, std::size_t length) {
  if (values.size() == length) return;
  throw Error({.cause = concat(name, " is ", values, ", of length ", values.size()),
               .mend = concat("give it length ", length)});
}

void require_within(std::string_view name, const Ints& values, std::int64_t least, std::int64_t most) {
  for (const std::int64_t value : values) {
    if (value >= least && value <= most) continue;
    throw Error({.cause = concat(name, " holds ", value),
                 .mend = value < least ? concat("make it ", least, " or more") : concat("make it ", most, " or less")});
  }
}

void require_choice(const Call& call, std::string_view attribute, const std::vector<std::string>& choices) {
  const std::string& given = call.attrs.text(attribute);
  if (std::ranges::find(choices, given) != choices.end()) return;
  throw Error({.cause = concat(attribute, " cannot be ", quote(given)), .mend = suggest(given, choices)});
}

Error training_unsupported() {
  return Error({.code = ErrorCode::unsupported,
                .cause = "training mode is not supported",
                .mend = "export the model for inference, as after model.eval()"});
}

Ints integers_of(const Call& call, std::size_t input) {
  require_type(call, input, TypeConstraint::index);
  const Tensor& tensor = call.inputs[input].constant;
  if (!tensor) {
    throw Error({.code = ErrorCode::unsupported,
                 .cause = concat("input ", input, " decides a shape, but is not known before the run"),
                 .mend = "make it a constant"});
  }
  const auto widen = [](auto values) { return Ints(values.begin(), values.end()); };
  return tensor.dtype() == DType::int32 ? widen(tensor.values<std::int32_t>()) : widen(tensor.values<std::int64_t>());
}

Ints integers_or(const Call& call, std::size_t input, const Ints& default_value) {
  return call.has_input(input) ? integers_of(call, input) : default_value;
}

Operand constant_list(Expansion& expansion, const Ints& values) {
  return expansion.constant(Tensor::of({std::ssize(values)}, values));
}

Shape broadcast(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (std::size_t axis = 0; axis < shorter.size(); ++axis) {
    std::int64_t& size = result[result.size() - shorter.size() + axis];
    if (size == 1) size = shorter[axis];
    if (shorter[axis] == size || shorter[axis] == 1) continue;
    throw Error({.cause = concat("the shapes ", a, " and ", b, " do not broadcast"),
                 .mend = "counting from the last axis, make each pair of sizes equal, or one of them 1"});
  }
  return result;
}

}  // namespace tandem::ops
