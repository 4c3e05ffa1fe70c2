#include <algorithm>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/destinations.h"
#include "formats/model_file.h"
#include "graph/text.h"
#include "runtime/compiler.h"

namespace tandem {

Status compile_command(const Request& request) {
  check_destinations(request);
  const Compiler compiler(load_graph(request.model), request.options);
  note_all(compiler.placement().notes);
  if (!request.options.budgets.empty()) {
    const auto is_fixed = [](const InputSpec& spec) { return fixed_type(spec).has_value(); };
    if (std::ranges::all_of(compiler.graph().input_specs, is_fixed)) compiler.plan_from_host();  // Throws OverBudget.
    note("budgets are not saved, so give --budget again to run the result");
  }
  save_graph(compiler.precompiled(), request.output);
  print(concat("Wrote ", printable(request.output), " for ", describe(compiler.placement().devices), '\n'));
  return Status::done;
}

}  // namespace tandem
