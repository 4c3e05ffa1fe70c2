// Makes Tandem safe to use in the child of a fork. A thread holds a ForkGuard while it works on shared objects, and a
// fork waits until no thread does. So the child finds no lock taken and nothing half done, in any library that Tandem
// calls. What outlasts a guard, such as a thread or a waiting caller, is reset by an AfterFork.
#pragma once

#include <functional>
#include <memory>
#include <mutex>

namespace tandem {

// Holds off a fork by any other thread while it lives. Guards may nest.
class ForkGuard {
 public:
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();
};

// Suspends this thread's guards while it lives. It must surround each call of the user's code, and each wait for a
// thread that may itself be waiting for a guard. It must end with no plain mutex held.
class ForkWindow {
 public:
  ForkWindow();
  ForkWindow(const ForkWindow&) = delete;
  ForkWindow& operator=(const ForkWindow&) = delete;
  ~ForkWindow();

 private:
  int guards_;
};

// Opens a window if a fork is waiting. Otherwise it costs one load.
void yield_to_fork();

// Calls `reset` in the child of each fork, which has only one thread then. Declare it as the last member.
class AfterFork {
 public:
  explicit AfterFork(std::function<void()> reset);
  AfterFork(const AfterFork&) = delete;
  AfterFork& operator=(const AfterFork&) = delete;
  ~AfterFork();

 private:
  friend struct ForkHandlers;

  std::function<void()> reset_;
  AfterFork* older_ = nullptr;
  AfterFork* newer_ = nullptr;
};

// A mutex that may be held across a window, if what it protects is whole there. The child finds it free.
class ForkSafeMutex {
 public:
  void lock();
  bool try_lock() { return mutex_.try_lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
  AfterFork after_fork_{[this] { std::construct_at(&mutex_); }};
};

}  // namespace tandem
