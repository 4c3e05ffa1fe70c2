#pragma once

#include <algorithm>
#include <vector>

namespace tandem {

// A point in a run: how many tasks of each queue have ended.
using Clock = std::vector<int>;

// Whether everything that has ended at `a` is sure to have ended at `b`.
inline bool not_after(const Clock& a, const Clock& b) { return std::ranges::equal(a, b, std::less_equal()); }

inline void advance_to(Clock& clock, const Clock& other) {
  std::ranges::transform(clock, other, clock.begin(), [](int a, int b) { return std::max(a, b); });
}

inline void rewind_to(Clock& clock, const Clock& other) {
  std::ranges::transform(clock, other, clock.begin(), [](int a, int b) { return std::min(a, b); });
}

}  // namespace tandem
