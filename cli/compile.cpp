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
#include "runtime/compile/guessed_plan.h"
#include "runtime/compile/loader.h"
#include "runtime/execute/sample_run.h"
#include "runtime/execute/weights/saved_pack.h"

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

// The form of a weight may depend on the thread count, which is not saved. So unless one is given, the pack serves
// this machine's and each power of two below it.
std::vector<Weight> weights_to_pack(const Compiler& placed) {
  std::vector<Weight> weights = weights_at_load(placed);
  if (placed.options().threads != 0) return weights;
  for (int threads = 1; threads < thread_count(placed.options()); threads *= 2) {
    try {
      std::ranges::move(weights_at_load(placed.with_threads(threads)), std::back_inserter(weights));
    } catch (const OverBudget&) {  // NOLINT(bugprone-empty-catch)
      // No load with this count would fit.
    }
  }
  return weights;
}

void write_pack(const std::string& output, const Compiler& compiler, std::span<const Weight> weights) {
  if (!compiler.has_fixed_inputs() && !compiler.graph().state)
    note("a weight whose form depends on a free size is not packed; to pack them all, fix the sizes with --shape");
  if (save_pack(output, weights)) return print(concat("Wrote ", printable(pack_path(output)), " for this processor\n"));
  note("no pack is written, because a load of this model packs no weights for the CPU");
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
  if (!request.options.budgets.empty() && compiler.has_fixed_inputs()) compiler.plan_from_host();  // Throws OverBudget.
  const std::vector<Weight> weights = request.pack ? weights_to_pack(compiler) : std::vector<Weight>();
  note_unsaved(request.options);
  save_graph(compiler.graph().state ? without_state(file, compiler).precompiled() : compiler.precompiled(),
             request.output);
  print(concat("Wrote ", printable(request.output), " for ", describe(compiler.placement().devices), '\n'));
  if (request.pack) write_pack(request.output, compiler, weights);
  return Status::done;
}

}  // namespace tandem
