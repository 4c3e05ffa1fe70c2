// Orders tasks on the devices' queues, and works out which must wait for which.
#pragma once

#include <vector>

#include "planner/schedule/tasks.h"
#include "planner/schedule/vector_clock.h"

namespace tandem {

struct ScheduledTask {
  int queue = 0;
  int position = -1;       // In Schedule::order.
  VectorClock start;       // What is sure to have ended when it starts.
  std::vector<int> waits;  // Tasks of other queues that its queue must be told to wait for.

  bool has_ended_at(const VectorClock& clock) const { return clock[queue] > start[queue]; }
};

struct Schedule {
  std::vector<QueueId> queues;       // The host's first.
  std::vector<ScheduledTask> tasks;  // One for each of TaskGraph::tasks.
  std::vector<int> order;            // In which the calling thread issues them.
  std::vector<int> final_waits;      // Tasks that the host waits for before it returns.
};

// Issues device work as early as it can. The host first does what devices wait for, and blocks only when it has nothing
// else to do. Otherwise the tasks keep their order, unless another one needs less memory and delays no queue.
Schedule schedule(const TaskGraph& graph);

}  // namespace tandem
