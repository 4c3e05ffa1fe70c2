#include "admission.h"

#include "http.h"

namespace server {

Admission::Ticket::Ticket(Admission& admission) : admission_(admission) {
  const std::lock_guard lock(admission.mutex_);
  if (!admission.open_) throw Refusal(503, "the server is shutting down");
  if (std::ssize(admission.entries_) == admission.capacity_) throw Refusal(503, "the queue is full; try again later");
  entry_ = admission.entries_.emplace(admission.entries_.end());
}

Admission::Ticket::~Ticket() {
  const std::lock_guard lock(admission_.mutex_);
  admission_.entries_.erase(entry_);
  if (admission_.entries_.empty()) admission_.emptied_.notify_all();
}

tandem::Cancellation Admission::Ticket::cancel_when(std::function<bool()> client_has_gone) {
  const std::lock_guard lock(admission_.mutex_);
  entry_->client_has_gone = std::move(client_has_gone);
  return entry_->cancellation;
}

Admission::Admission(int capacity)
    : capacity_(capacity), watcher_([this](const std::stop_token& stop) { watch_clients(stop); }) {}

int Admission::in_progress() const {
  const std::lock_guard lock(mutex_);
  return static_cast<int>(entries_.size());
}

bool Admission::is_open() const {
  const std::lock_guard lock(mutex_);
  return open_;
}

void Admission::drain() {
  std::unique_lock lock(mutex_);
  open_ = false;
  emptied_.wait(lock, [&] { return entries_.empty(); });
}

void Admission::watch_clients(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    const std::lock_guard lock(mutex_);
    for (const Entry& entry : entries_) {
      if (entry.client_has_gone && entry.client_has_gone()) entry.cancellation.cancel();
    }
  }
}

}  // namespace server
