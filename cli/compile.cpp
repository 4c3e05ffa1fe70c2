#include <algorithm>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/destinations.h"
#include "cli/inputs.h"
#include "formats/model_file.h"
#include "runtime/auto_place/auto_place.h"
#include "runtime/compile/compiler.h"
#include "runtime/compile/loader.h"
#include "runtime/execute/sample_run.h"

namespace tandem {
namespace {

void note_unsaved(const Options& options) {
  for (const auto& [option, given] : {std::pair{"--budget", !options.budgets.empty()},
                                      {"--precision", options.precision != Precision::fp32},
                                      {"--no-fuse", !options.fuse},
                                      {"--compact-weights", options.compact_weights}}) {
    if (given) note(concat(option, " is not saved, so give it again to run the result"));
  }
}

}  // namespace

Status compile_command(const Request& request) {
  check_destinations(request);
  Graph graph = load_graph(request.model);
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
  save_graph(compiler.precompiled(), request.output);
  print(concat("Wrote ", printable(request.output), " for ", describe(compiler.placement().devices), '\n'));
  return Status::done;
}

}  // namespace tandem
