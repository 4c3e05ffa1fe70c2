#pragma once

#include "cli/commands.h"
#include "runtime/measure/explain.h"

namespace tandem {

// Writes the files that --html, --dot and --trace name, if any: all of them, or none.
void write_pictures(const Request& request, const Compiler& compiler, const Shapes& shapes, const Findings& findings);

}  // namespace tandem
