// Vector clocks, which tell whether one task is sure to end before another starts when several queues run at once.
#pragma once

#include <algorithm>
#include <vector>

namespace tandem {

// A point in a run: how many tasks of each queue have ended.
using VectorClock = std::vector<int>;

// Whether everything that has ended at `a` is sure to have ended at `b`.
inline bool not_after(const VectorClock& a, const VectorClock& b) {
  return std::ranges::equal(a, b, std::less_equal());
}

inline void advance_to(VectorClock& clock, const VectorClock& other) {
  std::ranges::transform(clock, other, clock.begin(), [](int a, int b) { return std::max(a, b); });
}

inline void rewind_to(VectorClock& clock, const VectorClock& other) {
  std::ranges::transform(clock, other, clock.begin(), [](int a, int b) { return std::min(a, b); });
}

}  // namespace tandem
