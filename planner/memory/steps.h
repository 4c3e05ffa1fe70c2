// Writes scheduled tasks and their addresses into a Plan.
#pragma once

#include "planner/memory/memory.h"
#include "planner/schedule/schedule.h"
#include "planner/schedule/tasks.h"

namespace tandem {

// Writes the plan's queues, arenas, steps, events and segments.
void write_steps(const TaskGraph& graph, const Schedule& schedule, const MemoryPlan& memory, Plan& plan);

}  // namespace tandem
