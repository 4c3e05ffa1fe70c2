#include "runtime/execute/shrink_policy.h"

#include <algorithm>

namespace tandem {

bool ShrinkPolicy::after_run(std::size_t held, std::size_t needed) {
  if (given_up_ > 0 && !is_oversized(given_up_, held)) {
    patience_ = std::min(2 * patience_, most_patience);
    given_up_ = 0;
  }
  small_runs_ = is_oversized(held, needed) ? small_runs_ + 1 : 0;
  if (small_runs_ < patience_) return false;
  small_runs_ = 0;
  given_up_ = held;
  return true;
}

}  // namespace tandem
