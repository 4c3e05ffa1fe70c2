#include "runtime/auto_place/search_input.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/text.h"
#include "planner/placement/search/search.h"
#include "runtime/auto_place/trial.h"
#include "runtime/compile/cost_model.h"

namespace tandem::auto_place {
namespace {

// For the inputs that have free sizes: 1 on a first axis, as for a batch, and `size` on the others.
Shapes assumed_shapes(const std::vector<InputSpec>& specs, std::int64_t size) {
  std::set<std::string> batches;
  for (const InputSpec& spec : specs) {
    if (!spec.dims.empty() && !spec.dims.front().symbol.empty()) batches.insert(spec.dims.front().symbol);
  }
  Shapes shapes;
  for (const InputSpec& spec : specs) {
    if (fixed_type(spec)) continue;
    Shape& shape = shapes[spec.name];
    for (const Dim& dim : spec.dims) {
      const bool is_batch = shape.empty() || batches.contains(dim.symbol);
      shape.push_back(dim.size >= 0 ? dim.size : is_batch ? 1 : size);
    }
  }
  return shapes;
}

// Folds the graph for the first assumed sizes that the model takes.
Compiler with_every_size(const Graph& graph, const Options& options, std::vector<std::string>& notes) {
  const AutoChoices choices = all_nodes_on(open_nodes(graph, options), host_device, "auto");
  Options sampled = options;
  for (const auto& [name, tensor] : options.sample_inputs) sampled.shapes[name] = tensor.shape();
  Compiler as_given(graph, sampled, choices);
  const std::vector<InputSpec>& specs = as_given.graph().input_specs;
  if (graph.state || assumed_shapes(specs, 1).empty()) return as_given;

  std::string failure;
  for (const std::int64_t size : {128, 224, 1}) {
    Options sized = as_given.options();
    std::vector<std::string> words;
    for (const auto& [name, shape] : assumed_shapes(specs, size)) {
      sized.shapes[name] = shape;
      words.push_back(concat(quote(name), " as ", shape));
    }
    try {
      Compiler compiler(as_given.graph(), sized, choices);
      notes.push_back(concat("--place auto takes ", join(words), "; give --shape to place for other sizes"));
      return compiler;
    } catch (const Error& error) {
      if (failure.empty()) failure = concat("with ", join(words), ", ", error.where(), ": ", error.cause());
    }
  }
  throw Error({.code = ErrorCode::invalid_argument,
               .where = graph.source,
               .cause = concat("--place auto needs every size, and the model refuses its guesses: ", failure),
               .mend = "give the sizes of a typical run, as with " + shape_options_for(specs)});
}

std::vector<int> order_by_edges_and_names(const Graph& graph) {
  std::vector<int> by_name(graph.nodes.size());
  std::iota(by_name.begin(), by_name.end(), 0);
  std::ranges::sort(by_name, {}, [&](int node) -> const std::string& { return graph.nodes[node].name; });
  std::vector<int> ranks(by_name.size());
  for (int rank = 0; rank < std::ssize(by_name); ++rank) ranks[by_name[rank]] = rank;

  const Dependencies producers = graph.dependencies();
  Dependencies ranked;
  for (const int node : by_name) {
    std::vector<int>& earlier = ranked.emplace_back();
    for (const int producer : producers[node]) earlier.push_back(ranks[producer]);
    std::ranges::sort(earlier);
  }
  std::vector<int> order = search::branch_by_branch(ranked);
  for (int& rank : order) rank = by_name[rank];
  return order;
}

}  // namespace

AutoChoices SearchInput::in_file_order(const AutoChoices& of_sorted) const {
  AutoChoices choices(of_sorted.size());
  for (std::size_t node = 0; node < of_sorted.size(); ++node) choices[origins[node]] = of_sorted[node];
  return choices;
}

SearchInput prepare(const Graph& graph, const Options& options, std::vector<std::string>& notes) {
  Options unbounded = options;
  unbounded.storage = Storage::replan;
  unbounded.budgets.clear();
  const Compiler folded = with_every_size(graph, unbounded, notes);

  SearchInput input{.graph = folded.graph(),
                    .options = options,
                    .costs = cost_model(options, folded.targets()),
                    .sorted = folded.graph(),
                    .unbounded = folded.options(),
                    .origins = order_by_edges_and_names(graph)};
  input.options.shapes = folded.options().shapes;
  for (std::size_t id = 0; id < graph.values.size(); ++id)
    input.graph.values[id].storage_id = graph.values[id].storage_id;
  for (std::size_t node = 0; node < graph.nodes.size(); ++node)
    input.sorted.nodes[node] = graph.nodes[input.origins[node]];
  return input;
}

}  // namespace tandem::auto_place
