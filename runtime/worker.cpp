#include "runtime/worker.h"

#include <utility>

namespace tandem {

Worker::Worker() : thread_([this] { serve(); }) {}

Worker::~Worker() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void Worker::call(const std::function<void()>& job) {
  std::unique_lock lock(mutex_);
  job_ = &job;
  changed_.notify_all();
  changed_.wait(lock, [this] { return job_ == nullptr; });
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void Worker::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return closing_ || job_ != nullptr; });
    if (closing_) return;
    try {
      (*job_)();
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    }
    job_ = nullptr;
    changed_.notify_all();
  }
}

}  // namespace tandem
