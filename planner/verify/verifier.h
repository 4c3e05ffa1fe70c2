// Checks a finished Plan for races, overlaps and broken budgets, independently of the passes that made it.
#pragma once

#include "planner/plan.h"

namespace tandem {

// Proves that a plan keeps the contracts of plan.h under every order in which its queues may run, and that by
// itself it keeps the budgets, or throws an internal Error that names the step. Shares no logic with the passes that
// made the plan.
void verify(const Plan& plan, const DeviceBytes& budgets = {});

// Proves that a plan is as safe for any sizes that fit between the cuts of its RangeLayout, wherever those lie.
void verify_range(const Plan& plan);

// For a plan that has passed verify_range: checks that these sizes do fit. It takes no longer than to read the steps.
void verify(const Plan& plan, const Resizing& resizing, const DeviceBytes& budgets = {});

}  // namespace tandem
