#pragma once

#include <tandem/plan_summary.h>

#include "planner/placement.h"
#include "planner/plan.h"
#include "planner/stages.h"

namespace tandem {

PlanSummary summarize(const Graph& graph, const Placement& placement, const Staging& staging, const Plan& plan,
                      const Targets& targets, const DeviceBytes& budgets);

}  // namespace tandem
