#include <algorithm>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/destinations.h"
#include "cli/inputs.h"
#include "formats/model_file.h"
#include "kernels/registry.h"
#include "planner/state/state.h"
#include "runtime/auto_place/auto_place.h"
#include "runtime/compile/compiler.h"
#include "runtime/compile/loader.h"
#include "runtime/execute/sample_run.h"

namespace tandem {
namespace {

void note_unsaved(const Options& options) {
  for (const auto& [option, given] : {std::pair{"--budget", !options.budgets.empty()},
                                      {"--precision", options.precision != Precision::fp32},
                                      {"--state", options.state_auto || !options.state.empty()},
                                      {"--no-fuse", !options.fuse},
                                      {"--compact-weights", options.compact_weights}}) {
    if (given) note(concat(option, " is not saved, so give it again to run the result"));
  }
}

// The file's own graph, in the placement that was found for it with state.
Compiler without_state(const Graph& file, const Compiler& placed) {
  const std::vector<NodePlacement>& nodes = placed.placement().nodes;
  Options options = placed.options();
  std::erase_if(options.shapes, [&](const auto& entry) { return !InputFinder(file.input_specs).find(entry.first); });
  for (const StateTensor& tensor : placed.graph().state->tensors)
    options.shapes.erase(placed.graph().input_specs[tensor.input].name);
  return {file, options, AutoChoices(nodes.begin(), nodes.end())};
}

}  // namespace

Status compile_command(const Request& request) {
  check_destinations(request);
  const Graph file = load_graph(request.model);
  Graph graph = with_state(file, request.options, make_evaluator(request.options));
  refuse_tvm_options(request.options, graph.source);
  const Options options = request.inputs.empty()
                              ? request.options
                              : RunInputs(graph, request, MissingInputs::make_random).sampled_options();
  const Compiler compiler = compile(with_sample(std::move(graph), options), options);
  note_all(compiler.placement().notes);
  if (!request.options.budgets.empty()) {
    const auto is_fixed = [](const InputSpec& spec) { return fixed_type(spec).has_value(); };
    if (std::ranges::all_of(compiler.graph().input_specs, is_fixed)) compiler.plan_from_host();  // Throws OverBudget.
  }
  note_unsaved(request.options);
  save_graph(compiler.graph().state ? without_state(file, compiler).precompiled() : compiler.precompiled(),
             request.output);
  print(concat("Wrote ", printable(request.output), " for ", describe(compiler.placement().devices), '\n'));
  return Status::done;
}

}  // namespace tandem
