// Limits how much work is queued on a GPU, so that a long run can be cancelled promptly.
#pragma once

#include <array>
#include <chrono>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/execute/session_resources.h"

namespace tandem {

// Work that is queued on an accelerator cannot be taken back. So in a long run that may have to end early, this keeps
// the host from getting far ahead, wherever it has no other work to start meanwhile.
class QueueThrottle {
 public:
  QueueThrottle(const Plan& plan, SessionResources& resources);

  // Whether the run should be throttled, and so issued step by step. Not if the latest whole run was quick.
  bool begin_run(bool can_end_early);

  // Call it after each step of a throttled run. It may block until earlier launches have ended.
  void after(std::size_t step);

  void end_run();

 private:
  using Clock = std::chrono::steady_clock;

  // The queue always has work, since the host waits for the event before the one that it has just recorded.
  struct Lane {
    Queue* queue = nullptr;
    std::array<std::unique_ptr<Event>, 2> events = {};
    std::size_t launches = 0;  // In this run.
  };

  const Plan& plan_;
  std::vector<bool> is_throttled_;  // For each step.
  std::size_t throttled_count_;
  std::vector<Lane> lanes_;  // For each queue.
  std::size_t stride_ = 1;   // The launches from one event to the next.
  Clock::time_point start_;
  std::optional<Clock::duration> latest_;
};

}  // namespace tandem
