// Checks between kernels whether a run must end or pause: for a deadline, a cancellation, Ctrl-C or a fork.
#pragma once

#include <tandem/run_options.h>

#include <chrono>
#include <string>

namespace tandem {

// Does what a run's options ask for between two kernels, or during a wait.
class Interrupts {
 public:
  static constexpr std::chrono::milliseconds poll_interval{50};

  // Both must outlive it.
  Interrupts(const RunOptions& options, const std::string& where);

  bool can_end_early() const { return options_.deadline || options_.cancellation || options_.poll; }

  // Lets a waiting fork happen, polls if that is due, and throws if the run must end.
  void check();

 private:
  const RunOptions& options_;
  const std::string& where_;
  std::chrono::nanoseconds next_poll_{};
};

}  // namespace tandem
