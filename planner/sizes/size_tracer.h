// Writes a SizeProgram while the passes make a plan.
#pragma once

#include <span>
#include <unordered_map>

#include "planner/sizes/size_program.h"

namespace tandem {

// Equal shapes, spacings, offsets and decisions are one variable. So the program also checks that whatever a pass
// found equal stays equal, and a pass need not say which of them it compared.
class SizeTracer {
 public:
  // Something that a pass asks about calls.
  struct Question {
    Fingerprint key;  // With the calls, it decides the answer.
    bool sees_outputs = true;
    bool sees_layouts = false;
    // If not, calls that differ only in the elements of their real weights, and have one answer, share a rule.
    bool sees_weights = true;
  };
  using Ask = std::function<Facts(Group)>;
  using Derive = std::function<Facts(const Evaluation&)>;

  // `operands` are the values of the `inputs`.
  SizeTracer(const std::vector<Binding>& inputs, std::span<const Operand> operands);

  // Notes that `ask` gave `answer` for these calls, and returns the variable of each of its facts.
  std::span<const Variable> trace(const Question& question, std::span<const Call> calls, Facts answer, Ask ask);

  // The same for a function of variables. `key` names the function.
  std::span<const Variable> trace(Fingerprint key, std::vector<Variable> inputs, Facts answer, Derive derive);

  // The plan holds only while `decide` gives `decision` for these calls. It must not look at weights' elements
  // differently for different sizes.
  void assume(Fingerprint key, std::span<const Call> calls, Fingerprint decision,
              std::function<Fingerprint(const Group&)> decide);

  void assume_equal(Variable a, Variable b);
  void assume_unchanged(const Operand& constant);

  // For a call that a pass has made: its outputs' shapes follow from its inputs.
  void infer(const Call& call);

  // Equal for calls that have the same rules.
  Fingerprint describe(const Call& call);

  // Says which variable holds a constant that a rule has made. Any other constant is a literal.
  void bind(ValueId constant, Variable variable) { constants_.try_emplace(constant, variable); }
  bool is_literal(const Operand& constant) { return program_.definers[constant_variable(constant)] < 0; }

  Variable constant_variable(const Operand& constant);
  Variable shape_variable(const Operand& operand);
  Variable spacing_variable(const Shape& shape, const Strides& strides);
  Variable offset_variable(Offset offset) { return find(offset); }

  // Null if a pass has used a size that no rule gives.
  std::shared_ptr<const SizeProgram> finish(std::span<const Operand> outputs) &&;

 private:
  // The variables of one operand.
  struct Source {
    Variable value = no_variable;  // Its shape or, for a constant, its elements.
    Variable spacing = no_variable;
    Variable offset = no_variable;
  };

  std::vector<Source> describe(const Question& question, std::span<const Call> calls, Fingerprint& key);
  std::span<const Variable> add_rule(const Fingerprint& key, std::vector<Variable> inputs, Facts answer, Derive derive);
  Variable add_variable(Fact fact, int definer);
  Variable find(const Fact& fact);

  SizeProgram program_;
  std::unordered_map<std::string, int> rules_;          // By key.
  std::unordered_map<std::string, Variable> by_value_;  // Those that are shared, and literals.
  std::unordered_map<ValueId, Variable> constants_;
  bool is_complete_ = true;
};

}  // namespace tandem
