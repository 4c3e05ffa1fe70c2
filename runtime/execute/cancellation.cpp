#include "runtime/execute/cancellation.h"

#include <tandem/error.h>

namespace tandem {

Cancellation::Cancellation() : state_(std::make_shared<CancellationState>()) {}
void Cancellation::cancel() const { state_->cancel(); }
bool Cancellation::is_cancelled() const { return state_->is_cancelled(); }

CancellationState* CancellationState::of(const RunOptions& options) {
  return options.cancellation ? options.cancellation->state_.get() : nullptr;
}

void CancellationState::cancel() {
  cancelled_ = true;
  const std::scoped_lock lock(mutex_);
  for (Alarm* alarm = alarms_; alarm != nullptr; alarm = alarm->next_) {
    const std::scoped_lock sleeper(alarm->mutex_);
    alarm->wake_.notify_one();
  }
}

CancellationState::Alarm::Alarm(const RunOptions& options, std::mutex& mutex, std::condition_variable& wake)
    : state_(of(options)), mutex_(mutex), wake_(wake) {
  if (state_ == nullptr) return;
  const std::scoped_lock lock(state_->mutex_);
  next_ = state_->alarms_;
  state_->alarms_ = this;
}

CancellationState::Alarm::~Alarm() {
  if (state_ == nullptr) return;
  const std::scoped_lock lock(state_->mutex_);
  Alarm** link = &state_->alarms_;
  while (*link != this && *link != nullptr) link = &(*link)->next_;
  if (*link == this) *link = next_;  // A fork empties the list.
}

void end_run(const RunOptions& options, const std::string& where) {
  if (options.cancellation && options.cancellation->is_cancelled()) {
    throw Error({ErrorCode::cancelled, where, "the run was cancelled", "run it again with a new Cancellation"});
  }
  throw Error({ErrorCode::deadline_exceeded, where, "the run's deadline has passed", "allow it more time"});
}

}  // namespace tandem
