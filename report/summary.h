// Turns a Plan into the public PlanSummary.
#pragma once

#include <tandem/plan_summary.h>

#include "planner/placement/placement.h"
#include "planner/placement/stages.h"
#include "planner/plan.h"

namespace tandem {

PlanSummary summarize(const Graph& graph, const Placement& placement, const Staging& staging, const Plan& plan,
                      const Targets& targets, const DeviceBytes& budgets);

}  // namespace tandem
