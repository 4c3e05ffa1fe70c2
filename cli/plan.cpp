#include "cli/commands.h"
#include "cli/console.h"
#include "runtime/compiler.h"
#include "runtime/loader.h"

namespace tandem {

Status plan_command(const Request& request) {
  const Compiler compiler(load_model(request.model, request.options, Purpose::plan), request.options);
  note_all(compiler.placement().notes);
  const PlanSummary summary = compiler.summarize();
  print(request.json ? to_json(summary) : to_text(summary));
  return Status::done;
}

}  // namespace tandem
