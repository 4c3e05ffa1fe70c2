// Writes a plan for Graphviz.
#pragma once

#include <tandem/plan_summary.h>

#include <string>
#include <vector>

#include "report/drawing.h"

namespace tandem {

// The boxes of `plan` as a graph for Graphviz, coloured and labelled by device.
std::string to_dot(const std::vector<Box>& boxes, const PlanSummary& summary, const Plan& plan);

}  // namespace tandem
