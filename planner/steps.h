#pragma once

#include "planner/memory.h"
#include "planner/schedule.h"
#include "planner/tasks.h"

namespace tandem {

// Writes the plan's queues, arenas, steps, events and segments.
void write_steps(const TaskGraph& graph, const Schedule& schedule, const MemoryPlan& memory, Plan& plan);

}  // namespace tandem
