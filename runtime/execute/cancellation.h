// The flag behind a Cancellation, and the check of a run's deadline.
#pragma once

#include <tandem/run_options.h>

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <string>

#include "base/threads/fork.h"

namespace tandem {

// What the copies of a Cancellation share.
class CancellationState {
 public:
  // While it lives, a cancellation notifies `wake` with `mutex` held. So make it and end it without that mutex.
  class Alarm {
   public:
    Alarm(const RunOptions& options, std::mutex& mutex, std::condition_variable& wake);
    Alarm(const Alarm&) = delete;
    Alarm& operator=(const Alarm&) = delete;
    ~Alarm();

   private:
    friend class CancellationState;

    CancellationState* state_;
    std::mutex& mutex_;
    std::condition_variable& wake_;
    Alarm* next_ = nullptr;
  };

  void cancel();
  bool is_cancelled() const { return cancelled_; }

 private:
  static CancellationState* of(const RunOptions& options);

  std::atomic<bool> cancelled_ = false;
  std::mutex mutex_;
  Alarm* alarms_ = nullptr;  // Linked through themselves, so that a run allocates nothing.
  AfterFork after_fork_{[this] {
    std::construct_at(&mutex_);
    alarms_ = nullptr;
  }};
};

inline bool must_end(const RunOptions& options) {
  return (options.cancellation && options.cancellation->is_cancelled()) ||
         (options.deadline && RunOptions::Clock::now() >= *options.deadline);
}

// Throws the reason why `must_end` holds.
[[noreturn]] void end_run(const RunOptions& options, const std::string& where);

}  // namespace tandem
