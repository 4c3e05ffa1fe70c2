// Builds what `tandem plan` shows: the summary with its predictions, the page and the Graphviz file.
#pragma once

#include <tandem/plan_summary.h>

#include "report/sweep.h"
#include "report/timing.h"
#include "runtime/compile/compiler.h"

namespace tandem {

// Compiler::summarize, with the predicted times filled in.
PlanSummary explain(const Compiler& compiler, const Shapes& shapes = {});

// What a command has found out already, for the page to show.
struct Findings {
  std::vector<std::string> warnings = {};
  const Timing* timing = nullptr;
  const Sweep* sweep = nullptr;
};

// The plan as an HTML page, and for Graphviz.
std::string page_of(const Compiler& compiler, const Shapes& shapes, const Findings& findings = {});
std::string dot_of(const Compiler& compiler, const Shapes& shapes);

}  // namespace tandem
