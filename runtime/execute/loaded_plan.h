// A plan together with its weights, packed and on their devices. Sessions share it.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <span>
#include <vector>

#include "base/threads/fork.h"
#include "kernels/device.h"
#include "planner/plan.h"

namespace tandem {

// The inputs or outputs of a stage. An undefined tensor is an absent value.
using Tensors = std::span<const Tensor* const>;

// Under a budget, a plan can be evicted: its weights are freed, although Sessions still point to it.
struct LoadedPlan {
  // Runs lock it shared, and an eviction exclusively.
  struct EvictionLock {
    std::shared_mutex runs;
    std::atomic<bool> evicted = false;
    std::mutex freeing;  // Several threads may evict it at once.
    AfterFork after_fork{[this] { std::construct_at(&runs); }};
  };
  using Hold = std::shared_lock<std::shared_mutex>;

  std::shared_ptr<const Plan> plan;
  mutable std::vector<Memory> weights;               // One for each of Plan::weights, until it is evicted.
  std::shared_ptr<EvictionLock> eviction_lock = {};  // Null if it is never evicted.
  int revision = 0;                                  // The sum of Target::revision over the devices, when it was made.
  std::optional<Resizing> resizing = {};             // Set if it runs with other shapes than the plan was made for.

  const PlanSizes& sizes() const { return resizing ? static_cast<const PlanSizes&>(*resizing) : *plan; }
  ByteRange sized(const ByteRange& region) const { return resizing ? resizing->resized(region) : region; }
  const Kernel& kernel(int index) const {
    return resizing && resizing->kernels[index] ? resizing->kernels[index]->kernel : plan->kernels[index].kernel;
  }

  Error fault(int kernel) const;  // For a kernel that has set its flag.

  bool matches(Tensors inputs, std::span<const DeviceId> output_devices) const;

  bool is_evicted() const { return eviction_lock && eviction_lock->evicted; }

  // Keeps the weights in place while the result lives. Empty if the plan was evicted. Allocates nothing.
  std::optional<Hold> hold() const;

  // Waits for the present holds to end, and lets the weights go.
  void evict() const;
};

}  // namespace tandem
