#include "cli/commands.h"
#include "cli/console.h"
#include "cli/destinations.h"
#include "cli/inputs.h"
#include "cli/pictures.h"
#include "runtime/auto_place/auto_place.h"
#include "runtime/compile/loader.h"
#include "runtime/execute/sample_run.h"
#include "runtime/measure/explain.h"

namespace tandem {

Status plan_command(const Request& request) {
  check_destinations(request);
  Graph graph = load_model(request.model, request.options, Purpose::plan);
  const Options options =
      request.inputs.empty() ? request.options : RunInputs(graph, request, MissingInputs::make_random).sized_options();
  const Compiler compiler = compile(with_sample(std::move(graph), options), options);
  const PlanSummary summary = explain(compiler);
  note_all(compiler.placement().notes);
  note_all(summary.notes);
  const std::vector<std::string> warnings = placement_warnings(compiler);
  warn_all(warnings);
  write_pictures(request, compiler, {}, {.warnings = warnings});
  print(request.json ? to_json(summary) : to_text(summary, request.all_nodes));
  return Status::done;
}

}  // namespace tandem
