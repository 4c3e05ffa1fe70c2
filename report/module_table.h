// Summarises the nodes of a large plan by the modules that they came from.
#pragma once

#include <tandem/plan_summary.h>

#include <string>

namespace tandem {

// A tree of a few dozen rows. Numbered modules that are placed alike share a row, and the dearest are opened first.
std::string module_table(const PlanSummary& plan);

}  // namespace tandem
