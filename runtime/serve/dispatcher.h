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

// What a SessionPool is: Executors, and the queue of callers who wait for one.
class Dispatcher {
 public:
  Dispatcher(std::shared_ptr<const Program> program, const PoolOptions& options);

  const Program& program() const { return *program_; }

  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunOptions& options);
  void release_memory();
  PoolStatus status() const;

 private:
  struct Seat {
    explicit Seat(std::shared_ptr<const Program> program) : executor(std::move(program)) {}

    Executor executor;
    bool taken = false;
  };

  // A caller's place in the queue, and then its Seat.
  class Turn {
   public:
    // Waits for a Seat or, with `alone`, ahead of all others for the whole pool, whose memory it releases.
    Turn(Dispatcher& pool, const RunOptions& options, bool alone);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

    void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunOptions& options);

   private:
    friend class Dispatcher;

    void wait_for_seat(const RunOptions& options);

    Dispatcher& pool_;
    bool alone_;
    std::condition_variable wake_;
    Seat* seat_ = nullptr;
    int limit_ = 0;  // The pool's, when it got its Seat.
    bool has_run_ = false;
  };

  // These need the mutex.
  void join_queue(Turn& turn);
  void leave(Turn& turn);
  Seat* seat_for(const Turn& turn) const;
  void admit();
  void release_idle_seats();

  void forget_callers();

  std::shared_ptr<const Program> program_;
  std::optional<int> max_waiting_;
  std::vector<std::unique_ptr<Seat>> seats_;

  mutable std::mutex mutex_;
  std::vector<Turn*> queue_;
  int limit_ = 0;  // Only this many of the first seats are used.
  int running_ = 0;
  bool runs_alone_ = false;
  AfterFork after_fork_{[this] { forget_callers(); }};
};

}  // namespace tandem
