// Works out each buffer's lifetime, and gives it an offset in its device's arena.
#pragma once

#include <vector>

#include "planner/schedule/schedule.h"
#include "planner/schedule/tasks.h"

namespace tandem {

struct MemoryPlan {
  std::vector<Arena> arenas;
  std::vector<ByteRange> buffers;  // Where each of TaskGraph::buffers lies.
};

// Packs one arena for each of `devices`, which are sorted. Buffers of one storage id share one block, and so do the
// input and output of a task that works in place.
MemoryPlan plan_memory(const TaskGraph& graph, const Schedule& schedule, const std::vector<DeviceId>& devices);

}  // namespace tandem
