// Improves an assignment of nodes to devices by simulated annealing.
#pragma once

#include <cstdint>

#include "planner/placement/search/incremental_cost.h"

namespace tandem::search {

// Lower is better: first the budgets, then the time.
struct Score {
  std::size_t excess_bytes = 0;
  double ms = 0;

  friend auto operator<=>(const Score&, const Score&) = default;
};

struct Scored {
  Assignments assignments;
  Score score;
};

struct Annealing {
  bool overlap = false;
  double heat = 0;        // The loss that it readily accepts at first, as a share of the time.
  std::int64_t work = 0;  // It stops when it has moved or simulated this many nodes.
  std::uint64_t seed = 0;
};

// The best assignments met on a random walk from `start`, which moves runs of neighbouring nodes and evicts others to
// fit. With overlap, a trace of the serial sum is in the score, so that it makes no copy that gains nothing.
Scored anneal(const Problem& problem, const Assignments& start, const Annealing& annealing);

}  // namespace tandem::search
