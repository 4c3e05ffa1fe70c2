#include "graph/ops/math/equation.h"

#include <algorithm>

#include "base/text.h"

namespace tandem::ops {
namespace {

constexpr std::string_view ellipsis = "...";
constexpr std::string_view arrow = "->";

// The term's letters, with enough axes in place of its ellipsis to make `rank`, or with `broadcast` if that is given.
Labels read_term(std::string_view term, int rank, std::optional<int> broadcast = {}) {
  Labels labels;
  const std::size_t dots = term.find(ellipsis);
  for (std::size_t i = 0; i < term.size(); ++i) {
    if (i == dots) {
      const int letters = static_cast<int>(term.size() - ellipsis.size());
      for (int label = -broadcast.value_or(rank - letters); label < 0; ++label) labels.push_back(label);
      i += ellipsis.size() - 1;
    } else if ((term[i] >= 'a' && term[i] <= 'z') || (term[i] >= 'A' && term[i] <= 'Z')) {
      labels.push_back(term[i]);
    } else {
      throw Error({.cause = concat("the term ", quote(term), " is malformed"),
                   .mend = "write it with letters and at most one \"...\""});
    }
  }
  return labels;
}

std::string name_of_label(int label) {
  return label < 0 ? "an axis of \"...\"" : concat('"', static_cast<char>(label), '"');
}

void add_input(Equation& equation, std::string_view term, const Operand& input) {
  const Labels& labels = equation.inputs.emplace_back(read_term(term, input.rank()));
  if (std::ssize(labels) != input.rank()) {
    throw Error({.cause = concat("the term ", quote(term), " does not fit input ", equation.inputs.size() - 1,
                                 ", which is ", input.type),
                 .mend = "give it a letter for each axis, or \"...\" for several"});
  }
  for (int axis = 0; axis < input.rank(); ++axis) {
    const std::int64_t size = input.shape()[axis];
    const std::int64_t diagonal = input.shape()[std::ranges::find(labels, labels[axis]) - labels.begin()];
    std::int64_t& known = equation.sizes.emplace(labels[axis], size).first->second;
    if (known == 1) known = size;
    if (size == diagonal && (size == known || size == 1)) continue;
    throw Error({.cause = concat(name_of_label(labels[axis]), " has the sizes ", size == diagonal ? known : diagonal,
                                 " and ", size),
                 .mend = "make them equal"});
  }
}

// The ellipsis, and then the letters that appear once, in order.
Labels implied_output(const Equation& equation) {
  Labels output;
  for (const auto& [label, size] : equation.sizes) {
    std::ptrdiff_t uses = 0;
    for (const Labels& input : equation.inputs) uses += std::ranges::count(input, label);
    if (label < 0 || uses == 1) output.push_back(label);
  }
  return output;
}

Labels stated_output(const Equation& equation, std::string_view term) {
  const int broadcast = equation.sizes.empty() ? 0 : std::max(0, -equation.sizes.begin()->first);
  Labels output = read_term(term, 0, broadcast);
  for (const int label : output) {
    if (equation.sizes.contains(label) && std::ranges::count(output, label) == 1) continue;
    throw Error({.cause = concat("the output cannot have ", name_of_label(label)),
                 .mend = "give it only letters of the inputs, each at most once"});
  }
  return output;
}

Equation read_equation(std::string_view written, const std::vector<Operand>& inputs) {
  const std::size_t divide = written.find(arrow);
  std::string_view terms = written.substr(0, divide);
  if (const auto count = std::ranges::count(terms, ',') + 1; count != std::ssize(inputs)) {
    throw Error({.cause = concat("it has ", count, " terms for ", inputs.size(), " inputs"),
                 .mend = "give one term for each input, with commas between them"});
  }
  Equation equation;
  for (const Operand& input : inputs) {
    const std::string_view term = terms.substr(0, terms.find(','));
    add_input(equation, term, input);
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
  }
  equation.output = divide == std::string_view::npos ? implied_output(equation)
                                                     : stated_output(equation, written.substr(divide + arrow.size()));
  return equation;
}

}  // namespace

Equation equation_of(const Call& call) {
  std::string written = call.attrs.text("equation");
  std::erase(written, ' ');
  return located([&] { return concat("the equation ", quote(call.attrs.text("equation"))); },
                 [&] { return read_equation(written, call.inputs); });
}

}  // namespace tandem::ops
