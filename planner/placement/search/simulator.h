// Estimates the latency of an assignment of nodes to devices when devices and copies overlap.
#pragma once

#include <functional>
#include <queue>
#include <vector>

#include "planner/placement/search/incremental_cost.h"

namespace tandem::search {

// Plays a run as the schedule would issue it, with a queue for each device and for each direction of its link: device
// work goes out as early as it can, and the host first does what devices wait for, and blocks last.
class Simulator {
 public:
  double latency_ms(const IncrementalCost& cost);

 private:
  // Nodes by rising key, then in their own order.
  using Heap = std::priority_queue<std::pair<int, int>, std::vector<std::pair<int, int>>, std::greater<>>;

  struct Progress {
    int unissued = 0;   // Flows into it whose writers are not yet issued.
    int needed_by = 0;  // The first node on a device that depends on it.
    int blocker = -1;   // The position of the last node on a device that it reads from.
    double inputs_ready = 0;
  };

  // When each queue is free.
  struct Queues {
    double compute = 0;
    double upload = 0;
    double download = 0;
    double last_streaming_end = 0;  // When the latest node that streams ends.
    double room_to_stream = 0;
  };

  void reset(const IncrementalCost& cost);
  void make_ready(const IncrementalCost& cost, int node);
  int next();
  void run(const IncrementalCost& cost, int node);
  void deliver(const IncrementalCost& cost, int flow, int position);

  std::vector<Progress> nodes_;
  std::vector<Queues> queues_;
  std::vector<double> arrivals_;  // Of one flow, on each device.
  Heap for_devices_;
  Heap for_host_;
  Heap blocked_;
  int awaited_ = -1;  // The latest position that the host has waited for.
};

}  // namespace tandem::search
