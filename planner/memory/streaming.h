// Weight streaming: chooses the weights that wait on the host, and when each is copied to its device.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "planner/memory/memory.h"
#include "planner/memory/range_max_tree.h"

namespace tandem {

// Tasks with their order on the queues and the addresses of their buffers.
struct ScheduledTasks {
  TaskGraph graph;
  Schedule schedule;
  MemoryPlan memory;
};

// A period for which a streamed weight is in the arena. It is given in positions on the device's compute queue.
struct Residency {
  int buffer = 0;  // The weight's.
  int start = 0;   // Its copy begins when the task before this position has ended.
  int first = 0;   // It serves the readers from this position to `last`.
  int last = 0;

  friend bool operator==(const Residency&, const Residency&) = default;
};
using Residencies = std::vector<Residency>;  // By rising `first`.

// Chooses the residencies on one device by counting live bytes, which only the packer can confirm.
class StreamingPlanner {
 public:
  struct Candidate {
    int buffer = 0;
    bool preferred = false;  // It is streamed before all that are not.
  };

  // No weight of `resident` is streamed yet. Only the device's compute queue reads the candidates.
  StreamingPlanner(const ScheduledTasks& resident, DeviceId device, const std::vector<Candidate>& candidates);

  // Streams every candidate, each just in time.
  Residencies stream_all() const { return just_in_time(weights_); }

  // Keeps candidates resident while they take at most `for_weights`, and `in_all` with the peak of live bytes.
  Residencies stream_fewest(std::int64_t for_weights, std::int64_t in_all) const;

  // While at most `ceiling` bytes are live, keeps weights for their next readers, and then starts copies earlier.
  Residencies prefetched(const Residencies& residencies, std::int64_t ceiling) const;

  std::int64_t peak(const Residencies& residencies) const;
  std::int64_t resident_bytes(const Residencies& residencies) const;  // Of the candidates that are never streamed.

 private:
  struct Streamable {
    Candidate candidate;
    std::int64_t bytes = 0;
    std::vector<int> positions = {};  // Of its readers, rising.
  };

  static Residencies just_in_time(const std::vector<Streamable>& weights);
  void sort_by_cost_to_stream();
  std::int64_t footprint(int buffer) const;
  RangeMaxTree live_bytes(const Residencies& residencies) const;

  const TaskGraph& graph_;
  std::vector<Streamable> weights_;
  std::vector<std::int64_t> values_;  // For each position, the most bytes of values that are live since the one before.
};

// The tasks of `resident`, which keep their order on each queue, and a copy for each residency. The new copies are
// numbered from `first_transfer`, in the order of the tasks.
TaskGraph with_streamed_weights(const ScheduledTasks& resident, const std::map<DeviceId, Residencies>& residencies,
                                int first_transfer);

}  // namespace tandem
