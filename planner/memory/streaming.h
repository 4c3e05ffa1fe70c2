#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "planner/memory/range_max_tree.h"
#include "planner/memory/memory.h"

namespace tandem {

// Tasks with their places in time and in memory.
struct Arrangement {
  TaskGraph graph;
  Schedule schedule;
  MemoryPlan memory;
};

// One stay of a streamed weight in the arena. A turn is the number of a task on the device's compute queue.
struct Stay {
  int buffer = 0;  // The weight's.
  int start = 0;   // Its copy begins when the turn before this one has ended.
  int first = 0;   // It serves the readers from this turn to `last`.
  int last = 0;

  friend bool operator==(const Stay&, const Stay&) = default;
};
using Stays = std::vector<Stay>;  // By rising `first`.

// Chooses the stays on one device by counting live bytes, which only the packer can confirm.
class Streamer {
 public:
  struct Candidate {
    int buffer = 0;
    bool preferred = false;  // It is streamed before all that are not.
  };

  // No weight of `resident` is streamed yet. Only the device's compute queue reads the candidates.
  Streamer(const Arrangement& resident, DeviceId device, const std::vector<Candidate>& candidates);

  // Streams every candidate, each just in time.
  Stays leanest() const { return just_in_time(weights_); }

  // Keeps candidates resident while they take at most `for_weights`, and `in_all` with the peak of live bytes.
  Stays fewest(std::int64_t for_weights, std::int64_t in_all) const;

  // While at most `ceiling` bytes are live, keeps weights for their next readers, and then starts copies earlier.
  Stays prefetched(const Stays& stays, std::int64_t ceiling) const;

  std::int64_t peak(const Stays& stays) const;
  std::int64_t resident_bytes(const Stays& stays) const;  // Of the candidates that have no stay.

 private:
  struct Streamable {
    Candidate candidate;
    std::int64_t bytes = 0;
    std::vector<int> turns = {};  // Of its readers, rising.
  };

  static Stays just_in_time(const std::vector<Streamable>& weights);
  void order_by_claim_to_stay();
  std::int64_t footprint(int buffer) const;
  Heights live_bytes(const Stays& stays) const;

  const TaskGraph& graph_;
  std::vector<Streamable> weights_;
  std::vector<std::int64_t> values_;  // For each turn, the most bytes of values that are live since the turn before.
};

// The tasks of `resident`, which keep their order on each queue, and a copy for each stay. The new copies are numbered
// from `first_transfer`, in the order of the tasks.
TaskGraph with_stays(const Arrangement& resident, const std::map<DeviceId, Stays>& stays, int first_transfer);

}  // namespace tandem
