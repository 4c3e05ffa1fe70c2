// Einsum, as views, sums and matrix products. It multiplies its inputs from left to right.

#include <algorithm>
#include <map>
#include <utility>

#include "graph/ops/composer.h"
#include "graph/ops/math/equation.h"

namespace tandem::ops {
namespace {

bool has_label(const Labels& labels, int label) { return std::ranges::find(labels, label) != labels.end(); }

Labels joined(const std::vector<Labels>& lists) {
  Labels all;
  for (const Labels& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Labels without(Labels labels, const Labels& others) {
  std::erase_if(labels, [&](int label) { return has_label(others, label); });
  return labels;
}

// A value with a label for each axis. No axis broadcasts.
struct Factor {
  Operand value;
  Labels labels;
};

class Contraction {
 public:
  Contraction(const Call& call, Expansion& expansion) : call_(call), make_(expansion), equation_(equation_of(call)) {}

  Operand result() const {
    std::vector<Factor> factors;
    std::map<int, std::size_t> last_factors;  // Of each label.
    for (std::size_t index = 0; index < call_.inputs.size(); ++index) {
      for (const int label : factors.emplace_back(factor_of(index)).labels) last_factors[label] = index;
    }
    Factor product = factors.front();
    for (std::size_t next = 1; next < factors.size(); ++next) {
      Labels kept = equation_.output;
      for (const auto& [label, last] : last_factors) {
        if (last > next) kept.push_back(label);
      }
      product = multiply(keep_only(product, joined({kept, factors[next].labels})),
                         keep_only(factors[next], joined({kept, product.labels})), kept);
    }
    return arrange(keep_only(product, equation_.output), equation_.output);
  }

 private:
  Shape shape_of(const Labels& labels) const {
    Shape shape;
    for (const int label : labels) shape.push_back(equation_.sizes.at(label));
    return shape;
  }

  // Drops the axes that broadcast, and takes the diagonal of those that share a label.
  Factor factor_of(std::size_t index) const {
    const Operand& input = call_.inputs[index];
    Labels labels;
    Labels distinct;
    for (int axis = 0; axis < input.rank(); ++axis) {
      const int label = equation_.inputs[index][axis];
      if (input.shape()[axis] != equation_.sizes.at(label)) continue;
      labels.push_back(label);
      if (!has_label(distinct, label)) distinct.push_back(label);
    }
    // Once a label's axes are merged, their diagonal is at even steps.
    Operand value = arrange({make_.reshape(input, shape_of(labels)), labels}, distinct);
    for (int axis = 0; axis < value.rank(); ++axis) {
      const std::int64_t size = equation_.sizes.at(distinct[axis]);
      const std::int64_t length = value.shape()[axis];
      if (length != size) value = make_.slice(value, axis, 0, length, (length - 1) / (size - 1));
    }
    return {value, distinct};
  }

  Factor keep_only(const Factor& factor, const Labels& kept) const {
    Ints summed;
    Labels labels;
    for (int axis = 0; axis < factor.value.rank(); ++axis) {
      has_label(kept, factor.labels[axis]) ? labels.push_back(factor.labels[axis]) : summed.push_back(axis);
    }
    if (summed.empty()) return factor;
    return {make_("ReduceSum", {factor.value, make_.list(summed)}, {{"keepdims", 0}}), labels};
  }

  // Gives an axis to each of `labels`, and then one to each list of `merged`. Labels that it lacks have size 1.
  Operand arrange(const Factor& factor, const Labels& labels, std::vector<Labels> merged = {}) const {
    for (auto label = labels.rbegin(); label != labels.rend(); ++label) merged.insert(merged.begin(), {*label});
    Ints order;
    Shape shape(merged.size(), 1);
    for (std::size_t target = 0; target < merged.size(); ++target) {
      for (const int label : merged[target]) {
        for (int axis = 0; axis < factor.value.rank(); ++axis) {
          if (factor.labels[axis] != label) continue;
          order.push_back(axis);
          shape[target] *= factor.value.shape()[axis];
        }
      }
    }
    return make_.reshape(make_.transpose(factor.value, order), shape);
  }

  // Sums over the labels that are not kept, which both factors have. The order of axes follows b, which is the
  // constant if there is one: a weight that had to be transposed would be copied for every new shape.
  Factor multiply(const Factor& a, const Factor& b, const Labels& kept) const {
    if (a.value.constant && !b.value.constant) return multiply(b, a, kept);
    const Labels rows = without(a.labels, b.labels);
    const Labels inner = without(b.labels, kept);
    if (inner.empty()) {
      const Labels all = joined({rows, b.labels});
      return {make_("Mul", {arrange(a, all), arrange(b, all)}), all};
    }
    const Labels columns = columns_of(b, a.labels);
    const Labels batch = without(b.labels, joined({inner, columns}));
    const auto labelled = [&](const Operand& product, const Labels& labels) {
      return Factor{make_.reshape(product, shape_of(labels)), labels};
    };
    if (!b.value.constant || columns.empty() || !has_label(inner, b.labels.back())) {
      return labelled(make_("MatMul", {arrange(a, batch, {rows, inner}), arrange(b, batch, {inner, columns})}),
                      joined({batch, rows, columns}));
    }
    const Operand weights = arrange(b, batch, {columns, inner});
    if (batch.empty()) {
      return labelled(make_("Gemm", {arrange(a, {}, {rows, inner}), weights}, {{"transB", 1}}),
                      joined({rows, columns}));
    }
    return labelled(make_("MatMul", {weights, arrange(a, batch, {inner, rows})}), joined({batch, columns, rows}));
  }

  // The labels that only b has. A constant gives only their last run: the others become batch axes, where they lie.
  static Labels columns_of(const Factor& b, const Labels& others) {
    if (!b.value.constant) return without(b.labels, others);
    const auto is_shared = [&](int label) { return has_label(others, label); };
    const auto last = std::find_if_not(b.labels.rbegin(), b.labels.rend(), is_shared);
    return {std::find_if(last, b.labels.rend(), is_shared).base(), last.base()};
  }

  const Call& call_;
  Composer make_;
  Equation equation_;
};

Replacement expand_einsum(const Call& call, Expansion& expansion) {
  require_one_type(call, TypeConstraint::number);
  return Operands{Contraction(call, expansion).result()};
}

}  // namespace

std::vector<Operator> einsum_operators() {
  return {{.name = "Einsum",
           .inputs = {1, Arity::unbounded},
           .attributes = {required("equation", AttributeKind::text)},
           .expand = expand_einsum}};
}

}  // namespace tandem::ops
