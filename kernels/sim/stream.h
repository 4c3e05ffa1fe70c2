// The queue of a simulated accelerator.
#pragma once

#include <tandem/options.h>

#include <condition_variable>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <random>
#include <thread>
#include <variant>
#include <vector>

#include "base/threads/fork.h"
#include "kernels/device.h"

namespace tandem::sim {

class Stream;

// The point after a stream's first `count` commands.
struct Mark {
  std::shared_ptr<Stream> stream = {};
  std::uint64_t count = 0;
};

struct CopyCommand {
  Location from;
  Location to;
  std::size_t bytes = 0;
};

struct LaunchCommand {
  std::shared_ptr<const Launch> launch;
  Addresses addresses;
};

// Nothing, a wait for a mark, a copy or a launch.
using Command = std::variant<std::monostate, Mark, CopyCommand, LaunchCommand>;

// Copies between real addresses, and takes as long as the link would.
void copy_over_link(const SimOptions& options, std::byte* to, const std::byte* from, std::size_t bytes);

// What all streams of one device share. Each does one thing at a time.
struct Engines {
  ForkSafeMutex compute;
  ForkSafeMutex upload;
  ForkSafeMutex download;
  ForkSafeMutex to_peers;
};

// Runs commands in order, on a thread of its own. A thread that waits for them runs them in its place, since handing a
// core over can take a scheduler milliseconds. With an awkward seed it has no thread: a command runs when someone
// waits for it or, at random, sooner, so that later work on other streams overtakes it wherever no wait forbids that.
// A thread keeps an engine until it has to wait or has no more work for it, so requests seldom interleave.
// After a failure, it skips copies and launches until it is drained. The child of a fork finds it empty.
class Stream {
 public:
  // `ordinal` tells the streams of one device apart, so that each has its own awkward order.
  Stream(DeviceId device, const SimOptions& options, std::shared_ptr<Engines> engines, std::uint32_t ordinal);
  ~Stream();

  // Returns the number of commands so far. Blocks only while the ring is full.
  std::uint64_t submit(Command command);

  // Blocks until `count` commands have ended, and returns the failure that they met, if any.
  std::exception_ptr reach(std::uint64_t count);

  // The same for all commands; the ones that follow start afresh.
  std::exception_ptr drain();

 private:
  using Lock = std::unique_lock<std::mutex>;
  using Turn = std::unique_lock<ForkSafeMutex>;

  struct Failure {
    std::exception_ptr error = {};
    std::uint64_t first = 0;  // The counts at which it shows. `last` is unbounded until the drain.
    std::uint64_t last = 0;
  };

  void serve();
  void forget_parent();
  void advance(Lock& lock, std::uint64_t count);
  void await(Lock& lock, std::uint64_t count);  // It may return sooner.
  void run_next(Lock& lock, Turn& turn);
  ForkSafeMutex* engine_for(const Command& command) const;
  void copy(const CopyCommand& command) const;
  bool hurries();
  std::exception_ptr failure_at(std::uint64_t count) const;

  const DeviceId device_;
  const SimOptions options_;
  const std::shared_ptr<Engines> engines_;
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable reached_;
  std::vector<Command> ring_;
  std::uint64_t submitted_ = 0;
  std::uint64_t ended_ = 0;
  std::uint64_t awaited_ = UINT64_MAX;  // No waiter is woken before this, as it would take a core from a kernel.
  bool running_ = false;
  int helpers_ = 0;  // The threads in `advance`.
  bool has_started_ = false;
  bool closing_ = false;
  Failure failure_;
  std::minstd_rand random_;
  unsigned haste_ = 0;
  std::thread worker_;  // Started by the first command.
  AfterFork after_fork_{[this] { forget_parent(); }};
};

}  // namespace tandem::sim
