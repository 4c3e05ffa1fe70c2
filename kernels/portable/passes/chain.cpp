// Elementwise operators, and the normalisations, which are elementwise once their statistics are known.

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "base/reals.h"
#include "graph/ops/axes.h"
#include "kernels/portable/passes/builder.h"
#include "kernels/portable/passes/instruction.h"

namespace tandem::portable {
namespace {

class ChainWriter {
 public:
  ChainWriter(PassBuilder& builder, View output, DType arithmetic) : builder_(builder), output_(std::move(output)) {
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
    const View view = builder_.read(operand);
    if (view.shape == output_.shape && view.array.element_bytes == output_.array.element_bytes &&
        same_layout(view.shape, view.strides, output_.strides)) {
      builder_.allow_overwrite(view);
    }
    return input(view);
  }

  void append(const Instruction& instruction) {
    chain_.instructions[chain_.length++] = instruction;
    const bool divides_integers = instruction.opcode == Opcode::divide && !is_floating(chain_.arithmetic);
    const Index function_cost = chain_.arithmetic == DType::float64 ? 4 * library_function_cost : library_function_cost;
    cost_ += is_slow(instruction.opcode) || divides_integers ? function_cost : 1;
  }

  void narrow_result(DType dtype) { chain_.instructions[chain_.length - 1].narrows_to = dtype; }
  void finish() { builder_.add(chain_, output_.count(), cost_); }

 private:
  using Key = std::tuple<int, Index, Strides>;

  PassBuilder& builder_;
  View output_;
  Chain chain_;
  std::map<Key, std::uint8_t> slots_;
  Index cost_ = 0;
};

void append_batch_normalization(PassBuilder& builder, ChainWriter& chain, const Call& call) {
  const Operand& x = call.inputs[0];
  const TensorType per_channel{accumulation_type(x.dtype()), {x.shape()[1]}};
  const View factors = builder.scratch(per_channel, {1});
  ChainWriter factor(builder, factors, per_channel.dtype);
  const std::uint8_t variance = factor.input(builder.read(call.inputs[4]));
  factor.append({.opcode = Opcode::affine, .operands = {variance}, .alpha = 1, .beta = call.attrs.real("epsilon")});
  factor.append({Opcode::sqrt});
  factor.append({Opcode::divide, {factor.input(builder.read(call.inputs[1])), previous}});
  factor.finish();

  const View shifts = builder.scratch(per_channel, {1});
  ChainWriter shift(builder, shifts, per_channel.dtype);
  shift.append({Opcode::multiply, {shift.input(builder.read(call.inputs[3])), shift.input(factors)}});
  shift.append({Opcode::subtract, {shift.input(builder.read(call.inputs[2])), previous}});
  shift.finish();

  const auto along_channels = [&](const View& view) {
    Shape shape(x.rank() - 1, 1);
    shape[0] = view.shape[0];
    return chain.input(view.part(shape, Strides(shape.size(), view.strides[0])));
  };
  chain.append({Opcode::multiply_add, {chain.input(x), along_channels(factors), along_channels(shifts)}});
}

// The peak is kept apart from the rest of the logarithm, which a large peak would otherwise swallow.
void append_softmax(PassBuilder& builder, ChainWriter& chain, const Call& call) {
  const Operand& x = call.inputs[0];
  TensorType per_row{accumulation_type(x.dtype()), x.shape()};
  per_row.shape[axis_of(call)] = 1;
  const Strides strides = strides_following({x}, per_row.shape);
  const View peaks = builder.scratch(per_row, strides);
  const View rests = builder.scratch(per_row, strides);
  add_reduction(builder, Reduce::Kind::log_sum_exp_below_peak, builder.read(x), rests, peaks.array);

  chain.append({Opcode::subtract, {chain.input(x), chain.input(peaks)}});
  chain.append({Opcode::subtract, {previous, chain.input(rests)}});
  if (call.is("Softmax")) chain.append({Opcode::exp});
}

// LayerNormalization, and RMSNormalization, which does not subtract the mean.
void append_layer_normalization(PassBuilder& builder, ChainWriter& chain, const Call& call) {
  const Operand& x = call.inputs[0];
  TensorType per_row{accumulation_type(x.dtype()), x.shape()};
  std::fill(per_row.shape.begin() + axis_of(call), per_row.shape.end(), 1);
  const Strides strides = strides_following({x}, per_row.shape);
  const View factors = builder.scratch(per_row, strides);
  const float epsilon = call.attrs.real("epsilon");
  if (call.is("RMSNormalization")) {
    add_reduction(builder, Reduce::Kind::inverse_rms, builder.read(x), factors, {}, epsilon);
    chain.append({Opcode::multiply, {chain.input(x), chain.input(factors)}});
  } else {
    const View means = builder.scratch(per_row, strides);
    add_reduction(builder, Reduce::Kind::inverse_deviation, builder.read(x), factors, means.array, epsilon);
    chain.append({Opcode::subtract, {chain.input(x), chain.input(means)}});
    chain.append({Opcode::multiply, {previous, chain.input(factors)}});
  }
  const std::uint8_t scale = chain.input(call.inputs[1]);
  chain.append(call.has_input(2) ? Instruction{Opcode::multiply_add, {previous, scale, chain.input(call.inputs[2])}}
                                 : Instruction{Opcode::multiply, {previous, scale}});
}

void append_quantized_sum(PassBuilder& /*builder*/, ChainWriter& chain, const Call& call) {
  const auto number = [&](std::size_t input) {
    return load<float>(call.inputs[input].dtype(), call.inputs[input].constant.data(), 0);
  };
  chain.append(
      {Opcode::dequantize, {chain.input(call.inputs[0]), chain.input(call.inputs[1]), chain.input(call.inputs[2])}});
  chain.append({.opcode = Opcode::add_dequantized,
                .operands = {previous, chain.input(call.inputs[3])},
                .alpha = number(4),
                .beta = number(5)});
}

// An operator of several steps, and the most that it puts at the head of a chain.
struct Head {
  std::string_view op;
  void (*append)(PassBuilder&, ChainWriter&, const Call&);
  std::size_t arrays;
  std::size_t instructions;
};

constexpr auto heads = std::to_array<Head>({
    {"AddDequantized", append_quantized_sum, 4, 2},
    {"BatchNormalization", append_batch_normalization, 3, 1},
    {"LayerNormalization", append_layer_normalization, 5, 3},
    {"LogSoftmax", append_softmax, 3, 2},
    {"RMSNormalization", append_layer_normalization, 3, 2},
    {"Softmax", append_softmax, 3, 3},
});

const Head* head_of(const Operator& op) {
  const auto found = std::ranges::find(heads, op.name, &Head::op);
  return found != heads.end() ? &*found : nullptr;
}

void append_elementwise(ChainWriter& chain, const Call& call, ValueId result) {
  auto [instruction, inputs] = step_of(call);
  std::uint8_t* operand = instruction.operands;
  for (const Operand& input : std::span(call.inputs).first(inputs)) {
    if (input) *operand++ = input.value == result ? previous : chain.input(input);
  }
  chain.append(instruction);
}

// The reals up to 32 bits share one arithmetic, so a chain may cast between them.
DType held_as(DType dtype) { return is_floating(dtype) ? accumulation_type(dtype) : dtype; }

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

bool starts_chain(const Operator& op) { return has_opcode(op) || head_of(op) != nullptr; }

bool fuses(const Group& group) {
  const Call& head = group.front();
  const auto keeps_type = [](const Call& call) {
    return makes_codes(call) || arithmetic_of(call) == call.outputs[0].dtype();
  };
  if (!starts_chain(*head.op) || !keeps_type(head)) return false;
  // With one shape throughout, nothing is computed twice.
  const auto continues = [&](const Call& call) {
    return has_opcode(*call.op) && call.outputs[0].shape() == head.outputs[0].shape() && keeps_type(call) &&
           held_as(arithmetic_of(call)) == held_as(arithmetic_of(head));
  };
  if (!std::all_of(group.begin() + 1, group.end(), continues)) return false;
  const Head* normalization = head_of(*head.op);
  if (normalization == nullptr) return outside_inputs(group).size() < max_arrays && group.size() <= max_instructions;
  const std::span members(group.begin() + 1, group.end());
  // They count the normalisation's result among their inputs, though it needs no array.
  return outside_inputs(members).size() + normalization->arrays - 1 < max_arrays &&
         members.size() + normalization->instructions <= max_instructions;
}

void build_chain(PassBuilder& builder, const Group& group) {
  const Operand& output = group.back().outputs[0];
  const Strides strides = strides_following(outside_inputs(group), output.shape());
  ChainWriter chain(builder, builder.write(0, strides), arithmetic_of(group.front()));
  ValueId result = no_value;
  for (const Call& call : group) {
    if (call.op->elementwise) {
      append_elementwise(chain, call, result);
    } else {
      head_of(*call.op)->append(builder, chain, call);
    }
    // Integers wrap at every step. Reals are rounded only where a Cast asks for it, and when they are stored.
    const DType dtype = call.outputs[0].dtype();
    if (&call != &group.back() && !makes_codes(call) && (call.is("Cast") || !is_floating(dtype)))
      chain.narrow_result(dtype);
    result = call.outputs[0].value;
  }
  chain.finish();
}

}  // namespace tandem::portable
