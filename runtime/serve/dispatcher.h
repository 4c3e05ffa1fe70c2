// The implementation of a SessionPool: its Executors, and the queue of requests that wait for one.
// A caller who waits runs on its own thread. Batches and submitted requests run on their session's worker.
// So do those that queue for a pipeline: the worker has a core already, and a woken caller may wait long for one.
#pragma once

#include <tandem/session_pool.h>

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "base/threads/fork.h"
#include "runtime/execute/executor.h"
#include "runtime/serve/batch.h"
#include "runtime/serve/worker.h"

namespace tandem {

// The runs for which the CPU has threads at once, on the cores that no `sim` takes.
int cpu_teams(const Compiler& compiler);

class Dispatcher {
 public:
  Dispatcher(std::shared_ptr<const Program> program, const PoolOptions& options);
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher();

  const Program& program() const { return *program_; }

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunOptions& options);
  void submit(RunRequest request, std::function<void(RunRequest)> done);
  void release_memory();
  PoolStatus status() const;

 private:
  using Lock = std::unique_lock<std::mutex>;
  struct PooledSession;
  struct Submission;

  // A request's place in the queue, and then its use of one session.
  struct Ticket {
    enum class Phase { waiting, lent, with_worker, ended };

    Job job;
    std::optional<std::list<Submission>::iterator> submission = {};
    Phase phase = Phase::waiting;
    PooledSession* session = nullptr;
    bool is_apart = false;        // Its batch failed, so it joins no other.
    bool needs_pool = false;      // It found no memory beside other runs, so it waits for all, and frees theirs.
    bool prefers_worker = false;  // It had to queue for a pipeline.
    int limit = 0;                // The pool's, when it first got a session.
    int batch_requests = 0;
    std::condition_variable wake = {};
  };

  struct Submission {
    RunRequest request;
    std::function<void(RunRequest)> done;
    Ticket ticket = {};
  };

  struct PooledSession {
    explicit PooledSession(Dispatcher& pool)
        : executor(pool.program_), worker([&pool, this] { return pool.serve(*this); }) {}

    Executor executor;
    bool taken = false;
    std::vector<Ticket*> tickets;  // The worker's.
    std::optional<Batch> batch;    // Set if they are several.
    Worker worker;
  };

  void start_workers();
  void wait_for_end(Ticket& ticket, Lock& lock);
  bool serve(PooledSession& session);
  bool notify();

  // These need the mutex. Those that take the lock let go of it meanwhile.
  void join_queue(Ticket& ticket);
  void return_to_queue(Ticket& ticket);
  bool try_leave(Ticket& ticket, std::exception_ptr error);
  void end_late_submissions();
  void end(Ticket& ticket, int batch_requests);
  PooledSession* session_for(const Ticket& ticket) const;
  void admit();
  void gather_batch(Ticket& first);
  void serve_alone(Ticket& ticket, Lock& lock);
  void serve_batch(PooledSession& session, Lock& lock);
  void release(PooledSession& session, bool has_run);
  void release_idle_sessions();

  void forget_callers();

  std::shared_ptr<const Program> program_;
  std::optional<int> max_waiting_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;  // A request has come, or a callback has returned.
  std::vector<Ticket*> queue_;       // With room for every ticket, so that one can always return.
  std::size_t tickets_ = 0;
  std::list<Submission> submitted_;
  std::list<Submission> ended_;  // Until their callbacks have returned.
  std::size_t watched_ = 0;      // The submitted requests that have a deadline or a cancellation.
  RunOptions::Clock::time_point next_sweep_;
  int limit_ = 0;  // Only this many of the first sessions are used.
  int running_ = 0;
  bool runs_alone_ = false;
  std::int64_t requests_ = 0;
  std::int64_t runs_ = 0;

  std::vector<std::unique_ptr<PooledSession>> sessions_;
  Worker notifier_{[this] { return notify(); }};
  AfterFork after_fork_{[this] { forget_callers(); }};
};

}  // namespace tandem
