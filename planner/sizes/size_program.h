// Works out a plan's sizes, constants and kernels for other input shapes than those that it was made for.
//
// Each of them is a variable, and each rule derives some variables from others. The rules are the questions that the
// passes asked while they made the plan. Where an answer would have led a pass to decide otherwise, the program fails,
// and the shapes need a plan of their own. Repeated layers ask the same questions, so they share their rules.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "planner/plan.h"
#include "planner/sizes/fingerprint.h"

namespace tandem {

// How the elements of a value are spaced in memory.
struct Spacing {
  Shape shape;
  Strides strides;
};

using Offset = std::int64_t;  // As in Layout.

// The value of a variable, and how it may change:
//   Fingerprint    a decision: not at all.
//   Shape, Tensor  in any size that is not and does not become 0 or 1, so that all broadcasts stay as they were.
//   Offset         if it stays as well aligned.
//   Weight         in its sources, but not in its form alone, which would store it twice.
using Fact = std::variant<Fingerprint, Shape, Tensor, Spacing, Offset, Extent, std::shared_ptr<const KernelChoice>,
                          std::shared_ptr<const Weight>>;
using Facts = std::vector<Fact>;

class Evaluation;

struct SizeProgram {
  struct Rule {
    std::vector<Variable> inputs;
    std::vector<Variable> outputs;  // One that an earlier rule gives too must come out the same.
    std::function<Facts(const Evaluation&)> derive;
  };

  Facts traced;                         // Each variable's value in the plan.
  std::vector<int> definers;            // For each variable, the first rule that gives it, or -1 if it never changes.
  std::vector<Rule> rules;              // The first gives the facts of the inputs, and has no function.
  std::vector<Variable> output_shapes;  // For each output of the stage that is present.
};

// What the first rule gives.
Facts facts_of_inputs(const std::vector<Binding>& inputs);

// A program's variables for one set of inputs. The program must outlive it.
class Evaluation {
 public:
  // Nothing if the plan does not serve these inputs. Runs only the rules whose inputs have changed.
  static std::optional<Evaluation> of(const SizeProgram& program, const std::vector<Binding>& inputs);

  bool has_changed(Variable variable) const { return variable != no_variable && changed_[variable] != nullptr; }

  template <class T>
  const T& get(Variable variable) const {
    return std::get<T>(fact(variable));
  }

  const Fact& fact(Variable variable) const {
    return has_changed(variable) ? *changed_[variable] : program_->traced[variable];
  }

  // Of the constants that differ from the plan's.
  std::size_t constant_bytes() const { return constant_bytes_; }

 private:
  explicit Evaluation(const SizeProgram& program) : program_(&program), changed_(program.traced.size()) {}

  bool take(int rule, Facts facts);

  const SizeProgram* program_;
  std::vector<std::unique_ptr<const Fact>> changed_;
  std::size_t constant_bytes_ = 0;
};

}  // namespace tandem
