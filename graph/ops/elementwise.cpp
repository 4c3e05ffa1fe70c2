// Operators that work on each element by itself, after broadcasting their inputs.

#include <utility>

#include "graph/ops/rules.h"

namespace tandem::ops {
namespace {

Types broadcast_inputs(const Call& call) {
  TensorType type = call.inputs[0].type;
  for (const Operand& input : call.inputs) type.shape = broadcast(type.shape, input.shape());
  return {type};
}

// The inputs and the output all have one type.
Operator uniform(std::string name, int inputs, Domain domain, std::vector<AttributeSpec> attributes = {}) {
  const auto infer = [domain](const Call& call) {
    require_one_type(call, domain);
    return broadcast_inputs(call);
  };
  return {.name = std::move(name),
          .inputs = {inputs, inputs},
          .attributes = std::move(attributes),
          .infer = infer,
          .elementwise = true};
}

// Takes any number of inputs, and becomes a chain of `pairwise`, which may be itself.
Operator variadic(std::string name, const std::string& pairwise) {
  Operator op = uniform(std::move(name), 1, Domain::number);
  op.inputs.max = Arity::unbounded;
  op.expand = [pairwise](const Call& call, Expansion& expansion) -> Replacement {
    if (call.is(pairwise) && call.inputs.size() == 2) return std::nullopt;
    call.op->infer(call);
    Operand result = call.inputs[0];
    for (std::size_t i = 1; i < call.inputs.size(); ++i) result = expansion.add(pairwise, {result, call.inputs[i]});
    return Operands{result};
  };
  return op;
}

Types infer_pow(const Call& call) {
  require_type(call, 0, Domain::signed_number);
  require_type(call, 1, Domain::number);
  return broadcast_inputs(call);
}

Types infer_clip(const Call& call) {
  require_one_type(call, Domain::number);
  require_single(call, 1);
  require_single(call, 2);
  return {call.inputs[0].type};
}

Types infer_cast(const Call& call) {
  require_within("to", {call.attrs.integer("to")}, 1, std::numeric_limits<int>::max());
  const auto dtype = static_cast<DType>(call.attrs.integer("to"));
  size_of(dtype);  // Refuses an unknown type.
  return {{dtype, call.inputs[0].shape()}};
}

Replacement skip_needless_cast(const Call& call, Expansion& /*expansion*/) {
  return infer_cast(call)[0] == call.inputs[0].type ? Replacement(call.inputs) : std::nullopt;
}

Replacement expand_cast_like(const Call& call, Expansion& expansion) {
  return Operands{expansion.add("Cast", {call.inputs[0]}, {{"to", static_cast<std::int64_t>(call.inputs[1].dtype())}})};
}

}  // namespace

std::vector<Operator> elementwise_operators() {
  std::vector<Operator> family{
      uniform("Abs", 1, Domain::number),
      uniform("Neg", 1, Domain::signed_number),
      uniform("Relu", 1, Domain::signed_number),
      uniform("LeakyRelu", 1, Domain::floating, {real("alpha", 0.01F)}),
      uniform("HardSigmoid", 1, Domain::floating, {real("alpha", 0.2F), real("beta", 0.5F)}),
      variadic("Max", "Max"),
      variadic("Min", "Min"),
      variadic("Sum", "Add"),
      {.name = "Pow", .inputs = {2, 2}, .infer = infer_pow, .elementwise = true},
      {.name = "Clip", .inputs = {1, 3}, .infer = infer_clip, .elementwise = true},
      {.name = "Cast",
       // The last two matter only to 8-bit floats.
       .attributes = {required("to", AttributeKind::integer), integer("saturate", 1), text("round_mode", "up")},
       .expand = skip_needless_cast,
       .infer = infer_cast,
       .elementwise = true},
      {.name = "CastLike",
       .inputs = {2, 2},
       .attributes = {integer("saturate", 1), text("round_mode", "up")},
       .expand = expand_cast_like},
  };
  for (const char* name : {"Add", "Div", "Mul", "Sub"}) family.push_back(uniform(name, 2, Domain::number));
  for (const char* name : {"Cos", "Erf", "Exp", "HardSwish", "Log", "Log10", "Log2", "Reciprocal", "Sigmoid", "Sin",
                           "Sqrt", "Tan", "Tanh"}) {
    family.push_back(uniform(name, 1, Domain::floating));
  }
  return family;
}

}  // namespace tandem::ops
