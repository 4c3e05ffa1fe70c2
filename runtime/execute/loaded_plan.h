#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <shared_mutex>
#include <span>
#include <vector>

#include "kernels/device.h"
#include "base/threads/fork.h"
#include "planner/plan.h"

namespace tandem {

// The inputs or outputs of a stage. An undefined tensor is an absent value.
using Tensors = std::span<const Tensor* const>;

// A plan with its weights on their devices. Under a budget, they can be taken from it while Sessions still have it.
struct LoadedPlan {
  struct Tenure {
    std::shared_mutex runs;
    std::atomic<bool> ended = false;
    AfterFork after_fork{[this] { std::construct_at(&runs); }};
  };
  using Hold = std::shared_lock<std::shared_mutex>;

  Plan plan;
  mutable std::vector<Memory> weights;  // One for each of Plan::weights, until it is evicted.
  std::shared_ptr<Tenure> tenure = {};  // Null if it is never evicted.

  bool serves(Tensors inputs, std::span<const DeviceId> output_devices) const;

  bool is_evicted() const { return tenure && tenure->ended; }

  // Keeps the weights in place while the result lives. Empty if the plan was evicted. Allocates nothing.
  std::optional<Hold> hold() const;

  // Waits for the present holds to end, and lets the weights go.
  void evict() const;
};

}  // namespace tandem
