// Decides when an arena that a large request grew should be freed.
#pragma once

#include <cstddef>

namespace tandem {

// Says when a Session should give up its memory on one device: after a series of runs that need far less.
// Each time that the memory has to grow again the series gets longer, so that sizes which alternate settle.
class ShrinkPolicy {
 public:
  static bool is_oversized(std::size_t held, std::size_t needed) { return needed < held / 2 && held - needed >= slack; }

  // Counts a run. True if the Session should let go now.
  bool after_run(std::size_t held, std::size_t needed);

 private:
  static constexpr std::size_t slack = 1 << 20;
  static constexpr int least_patience = 16;  // So a cycle through all the shapes that a Session caches frees nothing.
  static constexpr int most_patience = 64;

  int patience_ = least_patience;
  int small_runs_ = 0;
  std::size_t given_up_ = 0;
};

}  // namespace tandem
