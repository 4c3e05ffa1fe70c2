// The process's one pool of threads for CPU kernels, oneDNN's included. The caller runs any task that no worker has
// begun, so a worker that has lost its core does not stall a loop.
// Idle workers spin briefly and then sleep. The child of a fork starts workers of its own.
#pragma once

namespace tandem {

struct PoolWorker;

// The calling thread, and the workers that it has borrowed for one parallel loop.
class ThreadTeam {
 public:
  // Takes up to `most - 1` workers: fewer if other callers have them, and none within a task.
  explicit ThreadTeam(int most);
  ThreadTeam(const ThreadTeam&) = delete;
  ThreadTeam& operator=(const ThreadTeam&) = delete;
  ~ThreadTeam();

  int size() const { return size_; }

  // Calls work(task) for each of `count` tasks, and returns when all have ended. None may throw.
  // They may wait for each other only if there are no more than size(). Allocates nothing.
  template <class Work>
  void run(int count, const Work& work) {
    run(count, &work, [](const void* callable, int task) { (*static_cast<const Work*>(callable))(task); });
  }

 private:
  void run(int count, const void* callable, void (*call)(const void*, int)) noexcept;

  PoolWorker* workers_ = nullptr;
  int size_ = 1;
};

// Whether the calling thread is within ThreadTeam::run.
bool in_task();

// Calls work(part) for each part, on a thread of its own if one is free.
template <class Work>
void parallel_for(int parts, const Work& work) {
  if (parts == 1) return work(0);
  ThreadTeam(parts).run(parts, work);
}

}  // namespace tandem
