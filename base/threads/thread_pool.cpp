#include "base/threads/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <memory>
#include <thread>
#include <utility>

#include "base/threads/cores.h"

namespace tandem {
namespace {

// A waiting thread keeps its core at first, then offers it to any other thread between looks, and at last sleeps.
// Waking takes tens of microseconds, so the gaps between the kernels of a run must not reach the second limit.
constexpr std::chrono::microseconds longest_spin{20};
constexpr std::chrono::microseconds longest_yielding{1000};

thread_local bool is_in_task = false;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

struct ParallelLoop {
  int count;
  const void* callable;
  void (*call)(const void*, int);
  std::array<std::atomic<std::uint64_t>, most_threads / 64> begun = {};  // A bit for each task.

  // Each member starts with a task of its own, so that its part of the data stays in its cache from loop to loop.
  void work_from(int first) {
    const bool was_in_task = std::exchange(is_in_task, true);
    for (int step = 0; step < count; ++step) {
      const int task = (first + step) % count;
      std::atomic<std::uint64_t>& word = begun[task / 64];
      const std::uint64_t bit = std::uint64_t{1} << task % 64;
      if ((word.load(std::memory_order_relaxed) & bit) == 0 && (word.fetch_or(bit) & bit) == 0) call(callable, task);
    }
    is_in_task = was_in_task;
  }
};

// Never destroyed, since a static Model may run at exit.
struct alignas(64) PoolWorker {
  // Only the worker moves from `offered` to `working` and on to `borrowed`. Its team makes every other move.
  enum class State { idle, borrowed, offered, working };

  std::atomic<State> state = State::borrowed;
  ParallelLoop* loop = nullptr;
  int first_task = 0;
  PoolWorker* next_in_team = nullptr;
  PoolWorker* next_in_pool = nullptr;

  bool move(State from, State to) { return state == from && state.compare_exchange_strong(from, to); }

  void announce(State now) {
    state = now;
    state.notify_all();
  }

  void await(State wanted) const {
    const auto start = std::chrono::steady_clock::now();
    for (State seen = state; seen != wanted; seen = state) {
      const auto waited = std::chrono::steady_clock::now() - start;
      if (waited < longest_spin) {
        relax();
      } else if (waited < longest_yielding) {
        std::this_thread::yield();
      } else {
        state.wait(seen);
      }
    }
  }

  [[noreturn]] void serve() {
    pthread_setname_np(pthread_self(), "tandem");
    while (true) {
      await(State::offered);
      if (!move(State::offered, State::working)) continue;
      loop->work_from(first_task);
      announce(State::borrowed);
    }
  }
};

namespace {

std::atomic<PoolWorker*> newest_worker = nullptr;
std::atomic<int> worker_count = 0;

void forget_workers() {
  newest_worker = nullptr;
  worker_count = 0;
}

[[maybe_unused]] const int forgets_workers_in_child = pthread_atfork(nullptr, nullptr, forget_workers);

// The host's signals go to its own threads. Those of a fault must stay open, for its crash reports.
sigset_t block_signals() {
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int kept : {SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV}) sigdelset(&blocked, kept);
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  return before;
}

// Null if the system has no thread to spare, which only makes the loop slower.
PoolWorker* start_worker() noexcept {
  const sigset_t before = block_signals();
  std::unique_ptr<PoolWorker> worker;
  try {
    worker = std::make_unique<PoolWorker>();
    std::thread(&PoolWorker::serve, worker.get()).detach();
    worker->next_in_pool = newest_worker;
    while (!newest_worker.compare_exchange_weak(worker->next_in_pool, worker.get())) relax();
  } catch (const std::exception&) {
    worker.reset();
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return worker.release();
}

// With the calling thread, the pool grows to fill the cores, or to the largest team that was asked for.
PoolWorker* add_worker(int team_size) {
  const int most = std::max(team_size, usable_cores()) - 1;
  PoolWorker* worker = worker_count++ < most ? start_worker() : nullptr;
  if (worker == nullptr) --worker_count;
  return worker;
}

}  // namespace

ThreadTeam::ThreadTeam(int most) {
  using enum PoolWorker::State;
  PoolWorker* candidate = newest_worker;
  while (size_ < most && !is_in_task) {
    while (candidate != nullptr && !candidate->move(idle, borrowed)) candidate = candidate->next_in_pool;
    PoolWorker* worker = candidate != nullptr ? candidate : add_worker(most);
    if (worker == nullptr) return;
    worker->first_task = size_++;
    worker->next_in_team = std::exchange(workers_, worker);
  }
}

ThreadTeam::~ThreadTeam() {
  while (workers_ != nullptr) std::exchange(workers_, workers_->next_in_team)->state = PoolWorker::State::idle;
}

void ThreadTeam::run(int count, const void* callable, void (*call)(const void*, int)) noexcept {
  using enum PoolWorker::State;
  ParallelLoop loop{count, callable, call};
  for (PoolWorker* worker = workers_; worker != nullptr; worker = worker->next_in_team) {
    worker->loop = &loop;
    worker->announce(offered);
  }
  loop.work_from(0);
  for (PoolWorker* worker = workers_; worker != nullptr; worker = worker->next_in_team) {
    if (!worker->move(offered, borrowed)) worker->await(borrowed);
  }
}

bool in_task() { return is_in_task; }

}  // namespace tandem
