#include "base/threads/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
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

// Each member of a team has a task of its own, so that its part of the data stays in its cache from loop to loop.
struct ParallelLoop {
  const void* callable = nullptr;
  void (*call)(const void*, int) = nullptr;
  int count = 0;
  std::atomic<int>* next_spare = nullptr;  // The next task beyond the members' own. Null if there are none.

  void run_spare_tasks() const {
    if (next_spare == nullptr) return;
    for (int task = (*next_spare)++; task < count; task = (*next_spare)++) call(callable, task);
  }
};

// Never destroyed, since a static Model may run at exit.
// A short loop's overhead is the trips of cache lines between cores. So one line holds all that the worker needs, and
// what only its borrowers use lies in another.
struct PoolWorker {
  // A task goes to whoever moves the state away from `offered`. Only the worker moves it to `working` and back.
  enum class State { resting, offered, working };

  alignas(64) std::atomic<State> state = State::working;  // Until its thread has started.
  std::atomic<int> sleepers = 0;
  ParallelLoop loop;
  int task = 0;
  PoolWorker* neighbour = nullptr;  // The one before it that has a task of this loop.

  alignas(64) std::atomic<bool> is_borrowed = true;
  PoolWorker* next_in_team = nullptr;
  PoolWorker* next_in_pool = nullptr;

  bool borrow() { return !is_borrowed && !is_borrowed.exchange(true); }

  bool take_task(State then) {
    State offered = State::offered;
    return state == offered && state.compare_exchange_strong(offered, then);
  }

  // Runs this worker's task on the calling thread, unless it has been taken.
  bool stand_in() {
    if (!take_task(State::resting)) return false;
    loop.call(loop.callable, task);
    return true;
  }

  void announce(State now) {
    state = now;
    if (sleepers > 0) state.notify_all();
  }

  void await(State wanted) {
    if (state == wanted) return;
    const auto start = std::chrono::steady_clock::now();
    for (State seen = state; seen != wanted; seen = state) {
      const auto waited = std::chrono::steady_clock::now() - start;
      if (waited < longest_spin) {
        relax();
      } else if (waited < longest_yielding) {
        std::this_thread::yield();
      } else {
        ++sleepers;
        state.wait(seen);
        --sleepers;
      }
    }
  }

  [[noreturn]] void serve() {
    pthread_setname_np(pthread_self(), "tandem");
    is_in_task = true;
    announce(State::resting);
    while (true) {
      await(State::offered);
      if (!take_task(State::working)) continue;
      loop.call(loop.callable, task);
      loop.run_spare_tasks();
      for (PoolWorker* late = neighbour; late != nullptr && late->stand_in();) late = late->neighbour;
      announce(State::resting);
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
    // A fork must not find it starting, when it may hold a lock of the allocator.
    worker->await(PoolWorker::State::resting);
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
  PoolWorker* candidate = newest_worker;
  for (PoolWorker** end = &workers_; size_ < most && !is_in_task; ++size_) {
    while (candidate != nullptr && !candidate->borrow()) candidate = candidate->next_in_pool;
    PoolWorker* worker = candidate != nullptr ? candidate : add_worker(most);
    if (worker == nullptr) return;
    *end = worker;
    end = &worker->next_in_team;
    *end = nullptr;
  }
}

ThreadTeam::~ThreadTeam() {
  while (workers_ != nullptr) std::exchange(workers_, workers_->next_in_team)->is_borrowed = false;
}

void ThreadTeam::run(int count, const void* callable, void (*call)(const void*, int)) noexcept {
  using enum PoolWorker::State;
  std::atomic<int> next_spare = size_;
  const ParallelLoop loop{callable, call, count, count > size_ ? &next_spare : nullptr};
  PoolWorker* last = nullptr;
  int task = 1;
  for (PoolWorker* worker = workers_; worker != nullptr && task < count; worker = worker->next_in_team) {
    worker->loop = loop;
    worker->task = task++;
    worker->neighbour = std::exchange(last, worker);
    worker->announce(offered);
  }
  const bool was_in_task = std::exchange(is_in_task, true);
  if (count > 0) call(callable, 0);
  loop.run_spare_tasks();
  for (PoolWorker* worker = workers_; worker != nullptr; worker = worker->next_in_team) worker->stand_in();
  is_in_task = was_in_task;
  for (PoolWorker* worker = workers_; worker != nullptr; worker = worker->next_in_team) worker->await(resting);
}

bool in_task() { return is_in_task; }

}  // namespace tandem
