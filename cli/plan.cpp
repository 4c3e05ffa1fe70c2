#include "cli/commands.h"
#include "cli/console.h"
#include "cli/destinations.h"
#include "cli/pictures.h"
#include "runtime/auto_place/auto_place.h"
#include "runtime/compile/loader.h"
#include "runtime/measure/explain.h"

namespace tandem {

Status plan_command(const Request& request) {
  check_destinations(request);
  const Compiler compiler = compile(load_model(request.model, request.options, Purpose::plan), request.options);
  const PlanSummary summary = explain(compiler);
  note_all(compiler.placement().notes);
  note_all(summary.notes);
  const std::vector<std::string> warnings = placement_warnings(compiler);
  warn_all(warnings);
  write_pictures(request, compiler, {}, {.warnings = warnings});
  print(request.json ? to_json(summary) : to_text(summary));
  return Status::done;
}

}  // namespace tandem
