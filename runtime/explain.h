#pragma once

#include <tandem/plan_summary.h>

#include "runtime/compiler.h"

namespace tandem {

// Compiler::summarize, with the predicted times filled in.
PlanSummary explain(const Compiler& compiler, const Shapes& shapes = {});

// The plan as an HTML page.
std::string page_of(const Compiler& compiler, const Shapes& shapes);

}  // namespace tandem
