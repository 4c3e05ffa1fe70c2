#include "kernels/portable/passes/instruction.h"

#include <map>

namespace tandem::portable {
namespace {

// A bool is read as 0 or 1.
const std::map<std::string_view, Opcode>& opcodes() {
  static const std::map<std::string_view, Opcode> table{
      {"Abs", Opcode::absolute},
      {"Add", Opcode::add},
      {"And", Opcode::minimum},
      {"Cast", Opcode::copy},
      {"Ceil", Opcode::ceil},
      {"Clip", Opcode::clip},
      {"Cos", Opcode::cos},
      {"Div", Opcode::divide},
      {"Elu", Opcode::elu},
      {"Equal", Opcode::equal},
      {"Erf", Opcode::erf},
      {"Exp", Opcode::exp},
      {"Floor", Opcode::floor},
      {"Gelu", Opcode::gelu},
      {"Greater", Opcode::greater},
      {"GreaterOrEqual", Opcode::greater_or_equal},
      {"HardSigmoid", Opcode::hard_sigmoid},
      {"HardSwish", Opcode::hard_swish},
      {"IsInf", Opcode::is_infinite},
      {"IsNaN", Opcode::is_nan},
      {"LeakyRelu", Opcode::leaky_relu},
      {"Less", Opcode::less},
      {"LessOrEqual", Opcode::less_or_equal},
      {"Log", Opcode::log},
      {"Log10", Opcode::log10},
      {"Log2", Opcode::log2},
      {"Max", Opcode::maximum},
      {"Min", Opcode::minimum},
      {"Mish", Opcode::mish},
      {"Mod", Opcode::floored_remainder},
      {"Mul", Opcode::multiply},
      {"Neg", Opcode::negate},
      {"Not", Opcode::is_zero},
      {"Or", Opcode::maximum},
      {"PRelu", Opcode::prelu},
      {"Pow", Opcode::power},
      {"Reciprocal", Opcode::reciprocal},
      {"Relu", Opcode::relu},
      {"Round", Opcode::round},
      {"Selu", Opcode::elu},
      {"Sigmoid", Opcode::sigmoid},
      {"Sign", Opcode::sign},
      {"Sin", Opcode::sin},
      {"Softplus", Opcode::softplus},
      {"Sqrt", Opcode::sqrt},
      {"Sub", Opcode::subtract},
      {"Swish", Opcode::swish},
      {"Tan", Opcode::tan},
      {"Tanh", Opcode::tanh},
      {"Where", Opcode::where},
      {"Xor", Opcode::unequal},
  };
  return table;
}

// Exporters write squares and cubes with Pow.
Opcode power_opcode(const Call& call) {
  const Tensor& exponent = call.inputs[1].constant;
  if (exponent.count() != 1) return Opcode::power;
  const auto value = load<double>(exponent.dtype(), exponent.data(), 0);
  if (value == 2) return Opcode::square;
  return value == 3 ? Opcode::cube : Opcode::power;
}

Opcode clip_opcode(const Call& call) {
  if (call.has_input(1)) return call.has_input(2) ? Opcode::clip : Opcode::maximum;
  return call.has_input(2) ? Opcode::minimum : Opcode::copy;
}

Opcode opcode_of(const Call& call) {
  if (call.is("Clip")) return clip_opcode(call);
  if (call.is("Pow")) return power_opcode(call);
  if (call.is("Mod") && call.attrs.flag("fmod")) return Opcode::truncated_remainder;
  if (call.is("Gelu") && call.attrs.text("approximate") == "tanh") return Opcode::gelu_by_tanh;
  return opcodes().at(call.op->name);
}

}  // namespace

bool has_opcode(const Operator& op) { return opcodes().contains(op.name); }

Step step_of(const Call& call) {
  const auto real = [&](std::string_view name, float fallback) {
    return call.attrs.has(name) ? call.attrs.real(name) : fallback;
  };
  Instruction instruction{.opcode = opcode_of(call), .alpha = real("alpha", 0), .beta = real("beta", 0)};
  if (instruction.opcode == Opcode::elu) instruction.beta = real("gamma", 1);
  if (instruction.opcode == Opcode::is_infinite) {
    instruction.alpha = call.attrs.flag("detect_negative");
    instruction.beta = call.attrs.flag("detect_positive");
  }
  const bool knows_exponent = instruction.opcode == Opcode::square || instruction.opcode == Opcode::cube;
  return {instruction, knows_exponent ? 1 : call.inputs.size()};
}

DType arithmetic_of(const Call& call) {
  const DType output = call.outputs[0].dtype();
  if (output == DType::boolean) return call.inputs[0].dtype();
  const bool mixed_power = call.is("Pow") && power_opcode(call) == Opcode::power &&
                           is_floating(output) != is_floating(call.inputs[1].dtype());
  return mixed_power ? DType::float64 : output;
}

}  // namespace tandem::portable
