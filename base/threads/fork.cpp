#include "base/threads/fork.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

namespace tandem {
namespace {

// None of these needs a constructor or a destructor to run, so a static Model may use them at any time.
thread_local int own_guards = 0;
std::atomic<int> guarded_threads = 0;
std::atomic<bool> fork_is_waiting = false;
std::mutex fork_mutex;  // Held for the length of a fork.
std::mutex resets_mutex;
AfterFork* newest_reset = nullptr;

void hold_off_forks() {
  for (++guarded_threads; fork_is_waiting; ++guarded_threads) {
    --guarded_threads;
    const std::scoped_lock until_forked(fork_mutex);
  }
}

}  // namespace

struct ForkHandlers {
  static int own_share() { return own_guards > 0 ? 1 : 0; }

  static void before() {
    guarded_threads -= own_share();
    fork_mutex.lock();
    fork_is_waiting = true;
    while (guarded_threads > 0) std::this_thread::sleep_for(std::chrono::microseconds(50));
    resets_mutex.lock();
  }

  static void in_parent() {
    resets_mutex.unlock();
    guarded_threads += own_share();
    fork_is_waiting = false;
    fork_mutex.unlock();
  }

  static void in_child() {
    guarded_threads = 0;
    in_parent();
    for (const AfterFork* entry = newest_reset; entry != nullptr; entry = entry->older_) entry->reset_();
  }
};

namespace {

[[maybe_unused]] const int handles_forks =
    pthread_atfork(ForkHandlers::before, ForkHandlers::in_parent, ForkHandlers::in_child);

}  // namespace

ForkGuard::ForkGuard() {
  if (own_guards++ == 0) hold_off_forks();
}

ForkGuard::~ForkGuard() {
  if (--own_guards == 0) --guarded_threads;
}

ForkWindow::ForkWindow() : guards_(std::exchange(own_guards, 0)) {
  if (guards_ > 0) --guarded_threads;
}

ForkWindow::~ForkWindow() {
  if (guards_ > 0) hold_off_forks();
  own_guards = guards_;
}

void yield_to_fork() {
  if (!fork_is_waiting.load(std::memory_order_relaxed)) return;
  const ForkWindow window;
}

AfterFork::AfterFork(std::function<void()> reset) : reset_(std::move(reset)) {
  const std::scoped_lock lock(resets_mutex);
  older_ = std::exchange(newest_reset, this);
  if (older_ != nullptr) older_->newer_ = this;
}

AfterFork::~AfterFork() {
  const std::scoped_lock lock(resets_mutex);
  if (older_ != nullptr) older_->newer_ = newer_;
  (newer_ != nullptr ? newer_->older_ : newest_reset) = older_;
}

void ForkSafeMutex::lock() {
  if (mutex_.try_lock()) return;
  const ForkWindow window;
  mutex_.lock();
}

}  // namespace tandem
