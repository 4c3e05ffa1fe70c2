#include "planner/sizes/size_tracer.h"

#include <algorithm>

namespace tandem {
namespace {

constexpr int no_rule = -1;

// Tells the tracer's own rules from each other, and from those of passes.
enum class Kind { question, function, shape_of_constant };

// Nothing for a fact whose variable is its rule's own.
std::optional<Fingerprint> identity_of(const Fact& fact) {
  Fingerprint identity = Fingerprint::of(fact.index());
  if (const auto* decision = std::get_if<Fingerprint>(&fact)) return identity << *decision;
  if (const auto* shape = std::get_if<Shape>(&fact)) return identity << *shape;
  if (const auto* offset = std::get_if<Offset>(&fact)) return identity << *offset;
  const auto* spacing = std::get_if<Spacing>(&fact);
  if (spacing == nullptr) return std::nullopt;
  const auto& [shape, strides] = *spacing;
  identity << shape;
  if (std::ranges::count(shape, 0) > 0) return identity;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) identity << (shape[axis] > 1 ? strides[axis] : 0);
  return identity;
}

bool is_weight(const Call& call, int input) {
  const Tensor& constant = call.inputs[input].constant;
  if (call.op->has_parameters && input > 0) return true;
  return is_floating(constant.dtype()) && constant.count() > 1 && std::ranges::count(call.op->shape_inputs, input) == 0;
}

Facts shapes_of_outputs(const Group& calls) {
  Facts shapes;
  for (TensorType& type : calls.front().op->infer(calls.front())) shapes.emplace_back(std::move(type.shape));
  return shapes;
}

}  // namespace

SizeTracer::SizeTracer(const std::vector<Binding>& inputs, std::span<const Operand> operands) {
  by_value_[identity_of(Offset{0})->bytes()] = add_variable(Offset{0}, no_rule);
  auto next = add_rule({}, {}, facts_of_inputs(inputs), {}).begin();
  for (const Operand& operand : operands) {
    if (std::holds_alternative<Tensor>(program_.traced[*++next])) bind(operand.value, *next++);
  }
}

std::span<const Variable> SizeTracer::trace(const Question& question, std::span<const Call> calls, Facts answer,
                                            Ask ask) {
  Fingerprint key = Fingerprint::of(Kind::question, question.key);
  std::vector<Source> sources = describe(question, calls, key);
  for (const Fact& fact : answer) {
    if (const auto* decision = std::get_if<Fingerprint>(&fact)) key << *decision;
  }
  if (const auto known = rules_.find(key.bytes()); known != rules_.end()) return program_.rules[known->second].outputs;

  std::vector<Variable> inputs;
  for (const auto& [value, spacing, offset] : sources) inputs.insert(inputs.end(), {value, spacing, offset});
  const auto derive = [traced = Group(calls.begin(), calls.end()), sources = std::move(sources),
                       ask = std::move(ask)](const Evaluation& now) {
    Group group = traced;
    auto source = sources.begin();
    const auto update = [&](Operand& operand) {
      const auto [value, spacing, offset] = *source++;
      if (now.has_changed(spacing)) operand.layout.strides = now.get<Spacing>(spacing).strides;
      if (now.has_changed(offset)) operand.layout.offset = now.get<Offset>(offset);
      if (!now.has_changed(value)) return;
      if (operand.constant) operand.constant = now.get<Tensor>(value);
      operand.type.shape = operand.constant ? operand.constant.shape() : now.get<Shape>(value);
      if (operand.constant) operand.layout.strides = row_major(operand.shape());
    };
    for (Call& call : group) {
      std::ranges::for_each(call.inputs, update);
      std::ranges::for_each(call.outputs, update);
    }
    return ask(std::move(group));
  };
  return add_rule(key, std::move(inputs), std::move(answer), derive);
}

std::span<const Variable> SizeTracer::trace(Fingerprint key, std::vector<Variable> inputs, Facts answer,
                                            Derive derive) {
  key = Fingerprint::of(Kind::function, key, inputs);
  return add_rule(key, std::move(inputs), std::move(answer), std::move(derive));
}

void SizeTracer::assume(Fingerprint key, std::span<const Call> calls, Fingerprint decision,
                        std::function<Fingerprint(const Group&)> decide) {
  trace({.key = std::move(key), .sees_weights = false}, calls, {std::move(decision)},
        [decide = std::move(decide)](const Group& group) { return Facts{decide(group)}; });
}

void SizeTracer::assume_equal(Variable a, Variable b) {
  if (a == b) return;
  trace(Fingerprint::of("equal"), {a, b}, {Fingerprint::of(true)},
        [a, b](const Evaluation& now) { return Facts{Fingerprint::of(now.get<Extent>(a) == now.get<Extent>(b))}; });
}

void SizeTracer::assume_unchanged(const Operand& constant) {
  trace(Fingerprint::of("unchanged"), {constant_variable(constant)}, {Fingerprint::of(true)},
        [](const Evaluation& /*now*/) { return Facts(); });
}

void SizeTracer::infer(const Call& call) {
  trace({.key = Fingerprint::of("infer"), .sees_outputs = false, .sees_weights = false}, {&call, 1},
        shapes_of_outputs({call}), shapes_of_outputs);
}

Fingerprint SizeTracer::describe(const Call& call) {
  Fingerprint key;
  describe({.sees_outputs = false}, {&call, 1}, key);
  return key;
}

std::vector<SizeTracer::Source> SizeTracer::describe(const Question& question, std::span<const Call> calls,
                                                     Fingerprint& key) {
  std::vector<Source> sources;
  std::unordered_map<ValueId, std::size_t> first_places;
  const auto add = [&](const Operand& operand, bool hides_elements) {
    Source& source = sources.emplace_back();
    key << bool(operand);
    if (!operand) return;
    key << first_places.try_emplace(operand.value, sources.size()).first->second << operand.dtype()
        << operand.is_rectified;
    if (operand.constant && hides_elements && is_literal(operand)) {
      key << no_variable << operand.shape();
      return;
    }
    source.value = operand.constant ? constant_variable(operand) : find(operand.shape());
    if (question.sees_layouts && !operand.constant && std::ssize(operand.layout.strides) == operand.rank()) {
      source.spacing = spacing_variable(operand.shape(), operand.layout.strides);
      source.offset = find(operand.layout.offset);
    }
    key << source.value << source.spacing << source.offset;
  };
  for (const Call& call : calls) {
    key << call.op << call.attrs << call.inputs.size() << call.outputs.size();
    for (int input = 0; input < std::ssize(call.inputs); ++input) {
      add(call.inputs[input], !question.sees_weights && is_weight(call, input));
    }
    for (const Operand& output : call.outputs) {
      key << bool(output);
      add(question.sees_outputs ? output : Operand(), false);
    }
  }
  return sources;
}

Variable SizeTracer::constant_variable(const Operand& constant) {
  const auto [bound, is_new] = constants_.try_emplace(constant.value);
  if (!is_new) return bound->second;
  const auto identity = Fingerprint::of(Fact(Tensor()).index(), constant.constant);
  const auto [literal, is_first] = by_value_.try_emplace(identity.bytes());
  if (is_first) literal->second = add_variable(constant.constant, no_rule);
  return bound->second = literal->second;
}

Variable SizeTracer::shape_variable(const Operand& operand) {
  if (!operand.constant) return find(operand.shape());
  const Variable constant = constant_variable(operand);
  return add_rule(Fingerprint::of(Kind::shape_of_constant, constant), {constant}, {operand.shape()},
                  [constant](const Evaluation& now) { return Facts{now.get<Tensor>(constant).shape()}; })[0];
}

// What is dense stays dense, with its axes in the same order.
Variable SizeTracer::spacing_variable(const Shape& shape, const Strides& strides) {
  const Fact spacing = Spacing{shape, strides};
  if (by_value_.contains(identity_of(spacing)->bytes()) || !is_dense(shape, strides)) return find(spacing);
  const Variable sizes = find(shape);
  const Variable dense = add_variable(spacing, static_cast<int>(program_.rules.size()));
  program_.rules.push_back({{sizes}, {dense}, [sizes, strides](const Evaluation& now) {
                              return Facts{Spacing{now.get<Shape>(sizes), dense_like(now.get<Shape>(sizes), strides)}};
                            }});
  return by_value_[identity_of(spacing)->bytes()] = dense;
}

std::shared_ptr<const SizeProgram> SizeTracer::finish(std::span<const Operand> outputs) && {
  for (const Operand& output : outputs) program_.output_shapes.push_back(output ? shape_variable(output) : no_variable);
  return is_complete_ ? std::make_shared<SizeProgram>(std::move(program_)) : nullptr;
}

std::span<const Variable> SizeTracer::add_rule(const Fingerprint& key, std::vector<Variable> inputs, Facts answer,
                                               Derive derive) {
  if (const auto known = rules_.find(key.bytes()); known != rules_.end()) return program_.rules[known->second].outputs;
  for (const Fact& fact : answer) {
    const auto* spacing = std::get_if<Spacing>(&fact);
    if (spacing != nullptr && is_dense(spacing->shape, spacing->strides))
      spacing_variable(spacing->shape, spacing->strides);
  }
  const int rule = rules_[key.bytes()] = static_cast<int>(program_.rules.size());
  std::erase_if(inputs, [&](Variable input) { return input == no_variable || program_.definers[input] == no_rule; });
  // Only the first rule gives what may change, and has no inputs.
  const int definer = rule > 0 && inputs.empty() ? no_rule : rule;
  std::vector<Variable> outputs;
  for (Fact& fact : answer) {
    const std::optional<Fingerprint> identity = identity_of(fact);
    const auto shared = identity ? by_value_.find(identity->bytes()) : by_value_.end();
    outputs.push_back(shared != by_value_.end() ? shared->second : add_variable(std::move(fact), definer));
    if (identity) by_value_[identity->bytes()] = outputs.back();
  }
  std::ranges::sort(inputs);
  inputs.erase(std::unique(inputs.begin(), inputs.end()), inputs.end());
  if (inputs.empty()) derive = nullptr;
  program_.rules.push_back({std::move(inputs), std::move(outputs), std::move(derive)});
  return program_.rules.back().outputs;
}

Variable SizeTracer::add_variable(Fact fact, int definer) {
  program_.traced.push_back(std::move(fact));
  program_.definers.push_back(definer);
  return static_cast<Variable>(program_.traced.size()) - 1;
}

Variable SizeTracer::find(const Fact& fact) {
  const auto [entry, is_new] = by_value_.try_emplace(identity_of(fact)->bytes());
  if (is_new) entry->second = add_variable(fact, no_rule);
  is_complete_ &= !is_new;
  return entry->second;
}

}  // namespace tandem
