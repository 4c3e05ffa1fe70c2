#include <algorithm>
#include <cmath>
#include <map>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/elements.h"
#include "cli/inputs.h"
#include "cli/tolerance.h"
#include "formats/model_file.h"
#include "graph/ops/signal/random.h"
#include "planner/state/state.h"
#include "report/format.h"
#include "runtime/state/workload.h"

namespace tandem {
namespace {

// A value as the placed run wrote it.
struct Observation {
  Tensor tensor;
  std::string kernel;
  std::vector<int> nodes;
  Allowance allowance;
  std::optional<double> error = {};  // Set once the reference run has written it too.
};
using Observations = std::map<std::string, Observation>;

Options reference_options(const Graph& graph, const Options& placed) {
  Options options{.device = host_device,
                  .storage = Storage::replan,
                  .shapes = placed.shapes,
                  .threads = placed.threads,
                  .fuse = false};
  if (!graph.nodes.empty()) options.place = {{"*", host_device}};
  return options;
}

// So that every run draws the same numbers.
Graph with_seeds(Graph graph) {
  float seed = 0;
  for (Node& node : graph.nodes) {
    if (ops::is_random(*node.op) && !node.attrs.has("seed")) node.attrs.set("seed", ++seed);
  }
  return graph;
}

std::vector<Tensor> run(const std::shared_ptr<const Program>& program, const std::vector<Tensor>& inputs,
                        const Observer& observer = {}) {
  Workload workload(program);
  workload.set_inputs(inputs);
  return workload.run({observer});
}

Tensor duplicate(const Tensor& tensor) {
  Tensor copy(tensor.type());
  std::copy_n(tensor.data(), tensor.bytes(), copy.data());
  return copy;
}

std::string describe_error(double error) {
  if (std::isinf(error)) return "infinite (integers, NaNs or infinities differ, or only zeros were expected)";
  return significant_decimal(error, 2);
}

std::string describe_kernel(const Graph& graph, const Observation& seen) {
  std::vector<std::string> members;
  for (const int node : seen.nodes) members.push_back(quote(graph.nodes[node].name));
  return concat(seen.kernel, members.size() > 1 ? ", which fuses " + join(members) : "");
}

struct Verdict {
  double tolerance;  // For the outputs.
  std::size_t compared = 0;
  double largest_error = 0;
  std::string first_difference = {};

  // True for the first error that is too large.
  bool add(double error, double allowed) {
    ++compared;
    largest_error = std::max(largest_error, error);
    return error > allowed && first_difference.empty();
  }
};

void judge_nodes(const Compiler& compiler, const Observations& observations, Verdict& verdict) {
  const Graph& graph = compiler.graph();
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    for (const ValueId value : node.outputs) {
      const auto found = value == no_value ? observations.end() : observations.find(graph.values[value].name);
      if (found == observations.end() || !found->second.error ||
          !verdict.add(*found->second.error, found->second.allowance.relative_error))
        continue;
      verdict.first_difference = concat("The first node that differs is ", quote(node.name), " (", node.op->name,
                                        ") on ", describe(compiler.placement().nodes[index].device),
                                        ".\n  kernel: ", describe_kernel(graph, found->second),
                                        "\n  relative error: ", describe_error(*found->second.error),
                                        "\n  allowed: ", describe_error(found->second.allowance.relative_error));
    }
  }
}

void judge_outputs(const Graph& graph, const std::vector<Tensor>& actual, const std::vector<Tensor>& expected,
                   Verdict& verdict) {
  for (std::size_t index = 0; index < actual.size(); ++index) {
    const double error = relative_error(actual[index], expected[index]);
    if (!verdict.add(error, verdict.tolerance)) continue;
    verdict.first_difference =
        concat("Every node agrees when run one at a time, but output ", quote(graph.values[graph.outputs[index]].name),
               " of an ordinary run differs.\n  relative error: ", describe_error(error),
               "\n  allowed: ", describe_error(verdict.tolerance));
  }
}

}  // namespace

Status check_command(const Request& request) {
  Graph graph = with_state(with_seeds(load_graph(request.model)), request.options, make_evaluator(request.options));
  RunInputs given(graph, request, MissingInputs::make_random);
  const auto placed = std::make_shared<const Program>(graph, given.load_options(), request.model);
  const Compiler& compiler = placed->compiler();
  note_all(compiler.placement().notes);
  const std::vector<Tensor>& inputs = given.tensors();

  Observations observations;
  double tolerance = tolerance_of(request.options.precision);
  run(placed, inputs, [&](const PlannedKernel& kernel, const std::string& value, const Tensor& tensor) {
    tolerance = std::max(tolerance, tolerance_after(tensor.dtype()));
    if (!value.empty())
      observations.try_emplace(
          value, Observation{
                     duplicate(tensor), kernel.name, kernel.nodes, {compiler.graph(), kernel.nodes, value, tolerance}});
  });
  note_all(placed->fallbacks());
  const auto reference = std::make_shared<const Program>(graph, reference_options(graph, request.options));
  // The reference run goes on from the placed one's values, so that each layer is compared on the same inputs.
  const bool follows = rounds_to_codes(graph);
  const auto expected =
      run(reference, inputs, [&](const PlannedKernel&, const std::string& value, const Tensor& tensor) {
        const auto found = observations.find(value);
        if (found == observations.end() || found->second.error) return;  // Of a loop, the first iteration counts.
        Observation& seen = found->second;
        seen.error = seen.allowance.error_between(seen.tensor, tensor);
        if (follows && seen.tensor.type() == tensor.type())
          std::copy_n(seen.tensor.data(), tensor.bytes(), tensor.data());
      });

  Verdict verdict{tolerance};
  judge_nodes(compiler, observations, verdict);
  judge_outputs(compiler.graph(), run(placed, inputs), expected, verdict);

  print(concat("Compared a run on ", describe(compiler.placement().devices), " with an unfused run on the CPU.\n"));
  if (!verdict.first_difference.empty()) {
    print(verdict.first_difference + '\n');
    return Status::failed;
  }
  print(concat("All ", verdict.compared, " comparisons agree. The largest relative error is ",
               describe_error(verdict.largest_error), "; ", describe_error(tolerance), " is allowed.\n"));
  return Status::done;
}

}  // namespace tandem
