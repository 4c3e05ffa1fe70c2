#pragma once

#include <tandem/run_options.h>

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

namespace server {

// The requests in progress, from before their bodies are read until their replies are written. Bounds their number, and
// so their memory, and cancels those whose clients have gone.
class Admission {
  struct Entry {
    tandem::Cancellation cancellation;
    std::function<bool()> client_has_gone;
  };

 public:
  // One request's place.
  class Ticket {
   public:
    // Throws a Refusal if there is none.
    explicit Ticket(Admission& admission);
    Ticket(const Ticket&) = delete;
    Ticket& operator=(const Ticket&) = delete;
    ~Ticket();

    tandem::Cancellation cancel_when(std::function<bool()> client_has_gone);

   private:
    Admission& admission_;
    std::list<Entry>::iterator entry_;
  };

  explicit Admission(int capacity);

  int capacity() const { return capacity_; }
  int in_progress() const;
  bool is_open() const;

  // Admits no more, and returns when every Ticket has ended.
  void drain();

 private:
  void watch_clients(const std::stop_token& stop);

  int capacity_;
  bool open_ = true;
  std::list<Entry> entries_;
  mutable std::mutex mutex_;
  std::condition_variable emptied_;
  std::jthread watcher_;
};

}  // namespace server
