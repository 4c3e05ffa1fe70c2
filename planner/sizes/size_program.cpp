#include "planner/sizes/size_program.h"

#include <algorithm>
#include <numeric>

#include "base/reals.h"

namespace tandem {
namespace {

// Beyond this, the shapes are planned, so that the limits on folding apply.
constexpr std::size_t most_constant_bytes = 16 << 20;

using SharedWeight = std::shared_ptr<const Weight>;

bool have_same_sources(const Weight& a, const Weight& b) {
  return std::ranges::equal(a.sources, b.sources, [](const Tensor& x, const Tensor& y) {
    return x.data() == y.data() && x.type() == y.type();
  });
}

template <class T>
bool are_same(const T& a, const T& b) {
  return a == b;
}

bool are_same(const Tensor& a, const Tensor& b) {
  return a.type() == b.type() && (a.data() == b.data() || std::equal(a.data(), a.data() + a.bytes(), b.data()));
}

bool are_same(const Spacing& a, const Spacing& b) {
  return a.shape == b.shape && same_layout(a.shape, a.strides, b.strides);
}

bool are_same(const SharedWeight& a, const SharedWeight& b) {
  return have_same_sources(*a, *b) && a->packing.form == b->packing.form;
}

template <class T>
bool may_change(const T& /*from*/, const T& /*to*/) {
  return !std::is_same_v<T, Fingerprint>;
}

bool may_change(const Shape& from, const Shape& to) {
  return std::ranges::equal(from, to, [](std::int64_t a, std::int64_t b) { return a == b || std::min(a, b) > 1; });
}

// The passes that choose precisions look for constants that overflow.
bool may_change(const Tensor& from, const Tensor& to) {
  return from.dtype() == to.dtype() && may_change(from.shape(), to.shape()) &&
         overflows_float16(from) == overflows_float16(to);
}

bool may_change(const Offset& from, const Offset& to) { return to % std::gcd(from, Offset{buffer_alignment}) == 0; }

bool may_change(const SharedWeight& from, const SharedWeight& to) { return !have_same_sources(*from, *to); }

template <class Test>
bool holds_for(const Fact& a, const Fact& b, const Test& test) {
  return a.index() == b.index() && std::visit([&]<class T>(const T& first) { return test(first, std::get<T>(b)); }, a);
}

}  // namespace

Facts facts_of_inputs(const std::vector<Binding>& inputs) {
  Facts facts;
  facts.reserve(2 * inputs.size() + 1);
  Fingerprint kinds;
  for (const Binding& input : inputs) {
    kinds << input.type.dtype << input.device << input.absent << bool(input.elements);
    facts.emplace_back(input.type.shape);
    if (input.elements || input.type.count() == 0) {
      facts.emplace_back(input.elements ? input.elements : Tensor(input.type));
    }
  }
  facts.emplace_back(std::move(kinds));
  return facts;
}

std::optional<Evaluation> Evaluation::of(const SizeProgram& program, const std::vector<Binding>& inputs) {
  Evaluation now(program);
  if (!now.take(0, facts_of_inputs(inputs))) return std::nullopt;
  const auto has_changed = [&](Variable variable) { return now.has_changed(variable); };
  try {
    for (int index = 1; index < std::ssize(program.rules); ++index) {
      const SizeProgram::Rule& rule = program.rules[index];
      if (std::ranges::any_of(rule.inputs, has_changed)) {
        if (!now.take(index, rule.derive(now))) return std::nullopt;
      } else if (std::ranges::any_of(rule.outputs, has_changed)) {
        return std::nullopt;
      }
    }
  } catch (const Error&) {
    return std::nullopt;  // If the shapes are at fault, planning them says where.
  }
  return now;
}

bool Evaluation::take(int rule, Facts facts) {
  const std::vector<Variable>& outputs = program_->rules[rule].outputs;
  if (facts.size() != outputs.size()) return false;
  const auto same = [](const auto& a, const auto& b) { return are_same(a, b); };
  const auto allowed = [](const auto& from, const auto& to) { return may_change(from, to); };
  std::vector<bool> is_taken(facts.size());
  for (std::size_t index = 0; index < facts.size(); ++index) {
    const Variable variable = outputs[index];
    if (program_->definers[variable] != rule || has_changed(variable)) continue;
    if (holds_for(fact(variable), facts[index], same)) continue;
    if (!holds_for(fact(variable), facts[index], allowed)) return false;
    if (const auto* constant = std::get_if<Tensor>(&facts[index])) constant_bytes_ += constant->bytes();
    changed_[variable] = std::make_unique<const Fact>(std::move(facts[index]));
    is_taken[index] = true;
  }
  // A rule may give one variable twice.
  for (std::size_t index = 0; index < facts.size(); ++index) {
    const bool is_known_same =
        is_taken[index] || (program_->definers[outputs[index]] == rule && !has_changed(outputs[index]));
    if (!is_known_same && !holds_for(fact(outputs[index]), facts[index], same)) return false;
  }
  return constant_bytes_ <= most_constant_bytes;
}

}  // namespace tandem
