#include "runtime/execute/interrupts.h"

#include <ctime>

#include "base/threads/fork.h"
#include "runtime/execute/cancellation.h"

namespace tandem {
namespace {

// Ticks every few milliseconds, and is several times cheaper to read than the steady clock.
std::chrono::nanoseconds coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace

Interrupts::Interrupts(const RunOptions& options, const std::string& where) : options_(options), where_(where) {
  if (options.poll) next_poll_ = coarse_time() + poll_interval;
}

void Interrupts::check() {
  yield_to_fork();
  if (options_.poll && coarse_time() >= next_poll_) {
    const ForkWindow window;
    options_.poll();
    next_poll_ = coarse_time() + poll_interval;
  }
  if (must_end(options_)) end_run(options_, where_);
}

}  // namespace tandem
