// Elementwise operators, and the normalisations, which are elementwise once their statistics are known.

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "graph/ops/axes.h"
#include "kernels/portable/draft.h"

namespace tandem::portable {
namespace {

const std::map<std::string_view, Opcode>& opcodes() {
  static const std::map<std::string_view, Opcode> table{
      {"Abs", Opcode::absolute},
      {"Add", Opcode::add},
      {"Cast", Opcode::copy},
      {"Clip", Opcode::clip},
      {"Cos", Opcode::cos},
      {"Div", Opcode::divide},
      {"Erf", Opcode::erf},
      {"Exp", Opcode::exp},
      {"HardSigmoid", Opcode::hard_sigmoid},
      {"HardSwish", Opcode::hard_swish},
      {"LeakyRelu", Opcode::leaky_relu},
      {"Log", Opcode::log},
      {"Log10", Opcode::log10},
      {"Log2", Opcode::log2},
      {"Max", Opcode::maximum},
      {"Min", Opcode::minimum},
      {"Mul", Opcode::multiply},
      {"Neg", Opcode::negate},
      {"Pow", Opcode::power},
      {"Reciprocal", Opcode::reciprocal},
      {"Relu", Opcode::relu},
      {"Sigmoid", Opcode::sigmoid},
      {"Sin", Opcode::sin},
      {"Sqrt", Opcode::sqrt},
      {"Sub", Opcode::subtract},
      {"Tan", Opcode::tan},
      {"Tanh", Opcode::tanh},
  };
  return table;
}

// The most that a normalisation puts at the head of a chain.
constexpr std::size_t head_arrays = 4;
constexpr std::size_t head_instructions = 3;

// In additions.
constexpr Index library_function_cost = 16;

// The type that a call computes in: its output's, unless converting an input to that would lose what matters.
DType arithmetic_of(const Call& call) {
  const DType output = call.outputs[0].dtype();
  const bool mixed_power = call.is("Pow") && is_floating(output) != is_floating(call.inputs[1].dtype());
  return mixed_power || output == DType::boolean ? DType::float64 : output;
}

// A type for statistics that loses nothing to rounding.
DType precise(DType dtype) { return dtype == DType::float64 ? dtype : DType::float32; }

class ChainWriter {
 public:
  ChainWriter(Draft& draft, View output, DType arithmetic) : draft_(draft), output_(std::move(output)) {
    chain_.arrays[0] = output_.array;
    chain_.arithmetic = arithmetic;
  }

  // The operand that reads `view`, broadcast to the output's shape.
  std::uint8_t input(const View& view) {
    Key key{view.array.address, view.array.offset, broadcast_strides(view.shape, view.strides, output_.shape)};
    const auto [entry, fresh] = slots_.emplace(key, static_cast<std::uint8_t>(slots_.size() + 1));
    if (fresh) {
      chain_.arrays[entry->second] = view.for_reading().array;
      chain_.walks[entry->second - 1] = output_.walk(std::get<Strides>(key));
    }
    return entry->second;
  }

  // The same for a value that is not read in any other way, and so may be overwritten if it lies as the output does.
  std::uint8_t input(const Operand& operand) {
    const View view = draft_.read(operand);
    if (view.shape == output_.shape && view.array.element_bytes == output_.array.element_bytes &&
        same_layout(view.shape, view.strides, output_.strides)) {
      draft_.allow_overwrite(view);
    }
    return input(view);
  }

  void append(const Instruction& instruction) {
    chain_.instructions[chain_.length++] = instruction;
    cost_ += instruction.opcode >= Opcode::sigmoid || instruction.opcode == Opcode::power ? library_function_cost : 1;
  }

  void narrow_result() { chain_.instructions[chain_.length - 1].narrows = true; }
  void finish() { draft_.add(chain_, output_.count(), cost_); }

 private:
  using Key = std::tuple<int, Index, Strides>;

  Draft& draft_;
  View output_;
  Chain chain_;
  std::map<Key, std::uint8_t> slots_;
  Index cost_ = 0;
};

void append_batch_normalization(Draft& draft, ChainWriter& chain, const Call& call) {
  const Operand& x = call.inputs[0];
  const TensorType per_channel{precise(x.dtype()), {x.shape()[1]}};
  const View factors = draft.scratch(per_channel, {1});
  ChainWriter factor(draft, factors, per_channel.dtype);
  const std::uint8_t variance = factor.input(draft.read(call.inputs[4]));
  factor.append({.opcode = Opcode::affine, .operands = {variance}, .alpha = 1, .beta = call.attrs.real("epsilon")});
  factor.append({Opcode::sqrt});
  factor.append({Opcode::divide, {factor.input(draft.read(call.inputs[1])), previous}});
  factor.finish();

  const auto along_channels = [&](const View& view) {
    Shape shape(x.rank() - 1, 1);
    shape[0] = view.shape[0];
    return chain.input(view.part(shape, Strides(shape.size(), view.strides[0])));
  };
  chain.append({Opcode::subtract, {chain.input(x), along_channels(draft.read(call.inputs[3]))}});
  chain.append({Opcode::multiply, {previous, along_channels(factors)}});
  chain.append({Opcode::add, {previous, along_channels(draft.read(call.inputs[2]))}});
}

// The peak is kept apart from the rest of the logarithm, which a large peak would otherwise swallow.
void append_softmax(Draft& draft, ChainWriter& chain, const Call& call) {
  const Operand& x = call.inputs[0];
  TensorType per_row{precise(x.dtype()), x.shape()};
  per_row.shape[axis_of(call)] = 1;
  const Strides strides = strides_following({x}, per_row.shape);
  const View peaks = draft.scratch(per_row, strides);
  const View rests = draft.scratch(per_row, strides);
  add_reduction(draft, Reduce::Kind::log_sum_exp_below_peak, draft.read(x), rests, peaks.array);

  chain.append({Opcode::subtract, {chain.input(x), chain.input(peaks)}});
  chain.append({Opcode::subtract, {previous, chain.input(rests)}});
  if (call.is("Softmax")) chain.append({Opcode::exp});
}

Opcode opcode_of(const Call& call) {
  if (!call.is("Clip") || (call.has_input(1) && call.has_input(2))) return opcodes().at(call.op->name);
  if (call.has_input(1)) return Opcode::maximum;
  return call.has_input(2) ? Opcode::minimum : Opcode::copy;
}

void append_elementwise(ChainWriter& chain, const Call& call, ValueId result) {
  const auto real = [&](std::string_view name) { return call.attrs.has(name) ? call.attrs.real(name) : 0; };
  Instruction instruction{.opcode = opcode_of(call), .alpha = real("alpha"), .beta = real("beta")};
  std::uint8_t* operand = instruction.operands;
  for (const Operand& input : call.inputs) {
    if (input) *operand++ = input.value == result ? previous : chain.input(input);
  }
  chain.append(instruction);
}

// The inputs that come from memory, and not from the call before.
std::vector<Operand> outside_inputs(std::span<const Call> group) {
  std::vector<Operand> inputs;
  std::set<ValueId> seen;
  for (const Call& call : group) {
    for (const Operand& input : call.inputs) {
      if (input && seen.insert(input.value).second) inputs.push_back(input);
    }
    seen.insert(call.outputs[0].value);
  }
  return inputs;
}

}  // namespace

bool starts_chain(const Operator& op) {
  return opcodes().contains(op.name) || op.name == "BatchNormalization" || op.name == "Softmax" ||
         op.name == "LogSoftmax";
}

bool fuses(const Group& group) {
  const Call& head = group.front();
  const TensorType& type = head.outputs[0].type;
  if (!starts_chain(*head.op) || arithmetic_of(head) != type.dtype) return false;
  // With one shape throughout, nothing is computed twice.
  const auto continues = [&](const Call& call) {
    return opcodes().contains(call.op->name) && call.outputs[0].type == type && arithmetic_of(call) == type.dtype;
  };
  if (!std::all_of(group.begin() + 1, group.end(), continues)) return false;
  const bool plain = head.op->elementwise;
  const std::span members(group.begin() + (plain ? 0 : 1), group.end());
  // The members after a normalisation count its result among their inputs, though it needs no array.
  return outside_inputs(members).size() + (plain ? 0 : head_arrays - 1) < max_arrays &&
         members.size() + (plain ? 0 : head_instructions) <= max_instructions;
}

void draft_chain(Draft& draft, const Group& group) {
  const Operand& output = group.back().outputs[0];
  const Strides strides = strides_following(outside_inputs(group), output.shape());
  ChainWriter chain(draft, draft.write(0, strides), arithmetic_of(group.front()));
  ValueId result = no_value;
  for (const Call& call : group) {
    if (result != no_value) chain.narrow_result();
    if (call.op->elementwise) {
      append_elementwise(chain, call, result);
    } else if (call.is("BatchNormalization")) {
      append_batch_normalization(draft, chain, call);
    } else {
      append_softmax(draft, chain, call);
    }
    result = call.outputs[0].value;
  }
  chain.finish();
}

}  // namespace tandem::portable
