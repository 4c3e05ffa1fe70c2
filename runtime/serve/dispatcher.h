// The implementation of a SessionPool: its Executors, and the queue of callers who wait for one.
#pragma once

#include <tandem/session_pool.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "base/threads/fork.h"
#include "runtime/execute/executor.h"

namespace tandem {

class Dispatcher {
 public:
  Dispatcher(std::shared_ptr<const Program> program, const PoolOptions& options);

  const Program& program() const { return *program_; }

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunOptions& options);
  void release_memory();
  PoolStatus status() const;

 private:
  struct PooledSession {
    explicit PooledSession(std::shared_ptr<const Program> program) : executor(std::move(program)) {}

    Executor executor;
    bool taken = false;
  };

  // A caller's place in the queue, and then its use of one session.
  class Lease {
   public:
    // Waits for a free session. With `alone`, it goes ahead of all others, waits for the whole pool and frees its
    // memory.
    Lease(Dispatcher& pool, const RunOptions& options, bool alone);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunOptions& options);

   private:
    friend class Dispatcher;

    void wait_for_session(const RunOptions& options);

    Dispatcher& pool_;
    bool alone_;
    std::condition_variable wake_;
    PooledSession* session_ = nullptr;
    int limit_ = 0;  // The pool's limit when this lease got its session.
    bool has_run_ = false;
  };

  // These need the mutex.
  void join_queue(Lease& lease);
  void leave(Lease& lease);
  PooledSession* session_for(const Lease& lease) const;
  void admit();
  void release_idle_sessions();

  void forget_callers();

  std::shared_ptr<const Program> program_;
  std::optional<int> max_waiting_;
  std::vector<std::unique_ptr<PooledSession>> sessions_;

  mutable std::mutex mutex_;
  std::vector<Lease*> queue_;
  int limit_ = 0;  // Only this many of the first sessions are used.
  int running_ = 0;
  bool runs_alone_ = false;
  AfterFork after_fork_{[this] { forget_callers(); }};
};

}  // namespace tandem
