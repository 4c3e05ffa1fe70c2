// Makes a plan's memory layout serve other sizes.
#pragma once

#include "planner/memory/budget.h"
#include "planner/sizes/size_program.h"

namespace tandem {

// Cuts each arena wherever a buffer begins or ends.
RangeLayout range_layout_of(const Plan& plan);

// The plan's numbers for the sizes of an evaluation, but for its bindings. Moves the cuts apart, each as little as it
// can, until every buffer fits.
Resizing resize(const Plan& plan, const Evaluation& sizes);

// False if it does not fit the budgets, or if an arena must grow to so much more than its live bytes that packing it
// anew is worth the time.
bool is_economical(const Plan& plan, const Resizing& resized, const DeviceBytes& budgets, const MemoryInUse& in_use);

}  // namespace tandem
