#include "cli/commands.h"
#include "cli/console.h"
#include "formats/model_file.h"
#include "runtime/compiler.h"

namespace tandem {

Status plan_command(const Request& request) {
  const Compiler compiler(load_graph(request.model), request.options);
  note_all(compiler.placement().notes);
  const PlanSummary summary = compiler.summarize();
  print(request.json ? to_json(summary) : to_text(summary));
  return Status::done;
}

}  // namespace tandem
