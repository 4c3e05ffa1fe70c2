#include "planner/symbolic/infer.h"

#include <tandem/error.h>

#include <algorithm>
#include <map>
#include <stdexcept>

#include "base/limits.h"
#include "graph/ops/rules.h"

namespace tandem::symbolic {
namespace {

// What `rule` gives, or nothing. A faulty node is reported when it is planned.
template <class Work>
auto attempt(const Work& rule) -> std::optional<decltype(rule())> {
  try {
    return rule();
  } catch (const Unproved&) {
    return std::nullopt;
  } catch (const std::out_of_range&) {
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Calls `visit` with a value of the element type, if it is one in which shapes are computed.
template <class Visit>
void for_index_type(DType dtype, const Visit& visit) {
  if (dtype == DType::int64) visit(std::int64_t{});
  if (dtype == DType::int32) visit(std::int32_t{});
  if (dtype == DType::boolean) visit(bool{});
}

bool is_small(const TensorType& type) {
  const std::optional<std::int64_t> count = attempt([&] { return type.count(); });
  return count && *count <= most_elements;
}

Facts facts_of(const TensorType& type) { return {type.dtype, Sizes(type.shape.begin(), type.shape.end())}; }

Facts facts_of(const Tensor& constant) {
  Facts facts = facts_of(constant.type());
  facts.constant = constant;
  if (!is_small(constant.type())) return facts;
  for_index_type(constant.dtype(), [&]<class T>(T /*element*/) {
    facts.elements.emplace(constant.values<T>().begin(), constant.values<T>().end());
  });
  return facts;
}

Sizes common_sizes(const Sizes& a, const Sizes& b) {
  Sizes sizes;
  for (std::size_t axis = 0; axis < a.size(); ++axis) sizes.push_back(a[axis].equals(b[axis]) ? a[axis] : Size());
  return sizes;
}

Facts either_of(const Facts& a, const Facts& b) {
  if (a.absent || b.absent) return a.absent ? b : a;
  Facts facts{.dtype = a.dtype == b.dtype ? a.dtype : std::nullopt, .opaque = a.opaque || b.opaque};
  if (a.shape && b.shape && a.shape->size() == b.shape->size()) facts.shape = common_sizes(*a.shape, *b.shape);
  return facts;
}

class Inferrer {
 public:
  Inferrer(const Graph& graph, const Evaluator& evaluate)
      : graph_(graph), evaluate_(evaluate), facts_(graph.values.size()) {}

  Inference run() && {
    for (std::size_t id = 0; id < graph_.values.size(); ++id) {
      if (graph_.values[id].constant) facts_[id] = facts_of(graph_.values[id].constant);
    }
    Inference inference{.names = set_inputs()};
    for (const Node& node : graph_.nodes) {
      if (!graph_.is_evaluated(node)) visit(node);
    }
    for (const ValueId output : graph_.outputs) inference.outputs.push_back(facts_[output]);
    return inference;
  }

 private:
  std::vector<std::string> set_inputs() {
    std::vector<std::string> names;
    std::map<std::string, Size> named;
    const auto size_of_dim = [&](const Dim& dim) -> Size {
      if (dim.size >= 0) return dim.size;
      if (!dim.symbol.empty() && named.contains(dim.symbol)) return named.at(dim.symbol);
      names.push_back(dim.symbol);
      return named[dim.symbol] = Size::symbol(symbols_++);
    };
    for (std::size_t index = 0; index < graph_.inputs.size(); ++index) {
      Facts facts{graph_.input_specs[index].dtype, Sizes()};
      for (const Dim& dim : graph_.input_specs[index].dims) facts.shape->push_back(size_of_dim(dim));
      facts_[graph_.inputs[index]] = completed(std::move(facts));
    }
    return names;
  }

  void visit(const Node& node) {
    Site site{node};
    for (const ValueId input : node.inputs) site.inputs.push_back(input == no_value ? nullptr : &facts_[input]);
    const auto any_input = [&](bool Facts::* flag) {
      return std::ranges::any_of(site.inputs, [&](const Facts* input) { return input != nullptr && input->*flag; });
    };
    const bool absent = !node.op->takes_absent && any_input(&Facts::absent);
    const bool opaque = any_input(&Facts::opaque);
    const auto own_types =
        node.op->own_kernel ? attempt([&] { return node.op->infer(site.fixed_call()); }) : std::nullopt;
    for (; site.output < node.outputs.size(); ++site.output) {
      if (node.outputs[site.output] == no_value) continue;
      Facts facts;
      if (absent) {
        facts.absent = true;
      } else if (node.op->own_kernel) {
        facts = own_types ? facts_of(own_types->at(site.output)) : Facts{.opaque = true};
      } else {
        facts = attempt([&] { return derive(site); }).value_or(Facts());
        facts.opaque |= opaque;
      }
      facts_[node.outputs[site.output]] = completed(std::move(facts));
    }
  }

  Facts derive(const Site& site) const {
    if (site.is("Identity") || site.is("Copy")) return site.facts(0);
    if (site.is("Either")) return either_of(site.facts(0), site.facts(1));
    if (site.is("When")) {
      const Size condition = site.facts(0).elements.value_or(Sizes(1)).at(0);
      return condition.equals(site.attrs().flag("is") ? 0 : 1) ? Facts{.absent = true} : site.facts(1);
    }
    Facts facts{attempt([&] { return dtype_of_output(site); }), attempt([&] { return shape_of_output(site); })};
    const std::optional<TensorType> type = facts.fixed_type();
    if (!type || !is_small(*type)) return facts;
    if (can_evaluate(site)) {
      Call call = site.fixed_call();
      call.outputs[0].type = call.op->infer(call).at(0);
      return facts_of(evaluate_(call).at(0));
    }
    for_index_type(type->dtype, [&]<class T>(T /*element*/) {
      const std::optional<Sizes> elements = attempt([&] { return elements_of_output(site, *type); });
      if (!elements || std::ssize(*elements) != type->count()) return;
      facts.elements = elements;
      if (const std::optional<Ints> numbers = fixed_sizes(*elements)) {
        facts.constant = Tensor::of(type->shape, std::vector<T>(numbers->begin(), numbers->end()));
      }
    });
    return facts;
  }

  // Arithmetic on the fixed sizes of a tensor that also has free ones, which folding could not do.
  static bool can_evaluate(const Site& site) {
    const auto is_constant = [](const Facts* input) { return input == nullptr || input->constant; };
    const Operator& op = *site.node.op;
    const bool has_kernel =
        !op.expand || site.is("Cast") || ((site.is("Max") || site.is("Min")) && site.inputs.size() == 2);
    return op.elementwise && has_kernel && std::ranges::all_of(site.inputs, is_constant);
  }

  // An unknown size gets a symbol, by which it is known again elsewhere. A list of unknown numbers has a known length.
  Facts completed(Facts facts) {
    if (facts.shape && facts.shape->size() > limits::rank.most) facts.shape.reset();
    if (!facts.shape) return facts;
    for (Size& size : *facts.shape) {
      const std::int64_t number = size.fixed().value_or(0);
      if (!size.is_known() || number < 0 || number > ops::largest_size) size = Size::symbol(symbols_++);
    }
    if (const std::optional<TensorType> type = facts.fixed_type(); type && !facts.elements && is_small(*type)) {
      for_index_type(type->dtype, [&](auto /*element*/) { facts.elements.emplace(type->count()); });
    }
    return facts;
  }

  const Graph& graph_;
  const Evaluator& evaluate_;
  std::vector<Facts> facts_;  // For each value.
  int symbols_ = 0;
};

}  // namespace

Inference infer_outputs(const Graph& graph, const Evaluator& evaluate) { return Inferrer(graph, evaluate).run(); }

}  // namespace tandem::symbolic
