#include <filesystem>

#include "cli/commands.h"
#include "cli/console.h"
#include "formats/model_file.h"
#include "graph/text.h"
#include "runtime/compiler.h"

namespace tandem {

Status compile_command(const Request& request) {
  if (std::error_code ignored; std::filesystem::equivalent(request.model, request.output, ignored)) {
    throw Error({.code = ErrorCode::invalid_argument,
                 .where = printable(request.output),
                 .cause = "the result would replace the model itself",
                 .mend = "give -o another name"});
  }
  const Compiler compiler(load_graph(request.model), request.options);
  note_all(compiler.placement().notes);
  save_graph(compiler.precompiled(), request.output);
  print(concat("Wrote ", printable(request.output), " for ", describe(compiler.placement().devices), '\n'));
  return Status::done;
}

}  // namespace tandem
