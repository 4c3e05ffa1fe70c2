#pragma once

#include "cli/commands.h"
#include "report/sweep.h"
#include "report/timing.h"
#include "runtime/compiler.h"

namespace tandem {

// What a command has found out already, for the page to show.
struct Findings {
  std::vector<std::string> warnings = {};
  const Timing* timing = nullptr;
  const Sweep* sweep = nullptr;
};

// Writes the files that --html and --dot name, if any: all of them, or none.
void write_pictures(const Request& request, const Compiler& compiler, const Shapes& shapes, const Findings& findings);

}  // namespace tandem
