#pragma once

#include <tandem/export.h>

#include <chrono>
#include <memory>
#include <optional>

namespace tandem {

class CancellationState;

// Lets one thread end the runs of others. Copies share one flag, which stays set.
class TANDEM_API Cancellation {
 public:
  Cancellation();
  Cancellation(const Cancellation&) = default;  // There is no move, which would leave one without a flag.
  Cancellation& operator=(const Cancellation&) = default;
  ~Cancellation() = default;

  // Returns at once. Runs that were given it, and any that are given it later, throw ErrorCode::cancelled.
  void cancel() const;
  bool is_cancelled() const;

 private:
  friend class CancellationState;

  std::shared_ptr<CancellationState> state_;
};

// A run that is told to end does so before its next kernel, once the work that it has queued on devices is done.
// Its outputs then hold anything, and its Session stays usable.
struct RunOptions {
  using Clock = std::chrono::steady_clock;

  std::optional<Clock::time_point> deadline = {};  // After it, the run throws ErrorCode::deadline_exceeded.
  std::optional<Cancellation> cancellation = {};
};

}  // namespace tandem
