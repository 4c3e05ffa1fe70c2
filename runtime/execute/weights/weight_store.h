// Keeps each weight once, however many plans use it.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "kernels/device.h"
#include "planner/plan.h"

namespace tandem {

// Finds weights by their source, form and device. Each lives as long as a plan holds it.
// Safe to share between threads: only those that want the same weight wait while it is packed.
class WeightStore {
 public:
  // Calls `make` unless the weight is stored.
  Memory get(const Weight& weight, const std::function<Memory()>& make);

  // Keeps the weight alive if it is stored, streamed or resident as asked, and is null if not.
  std::shared_ptr<void> find(const Weight& weight, bool streamed) const;

  // For a weight that is stored in a form of its own. Nothing may be looked up afterwards.
  void drop_sources(const Weight& weight);

  std::size_t bytes_on(DeviceId device) const;

 private:
  using Key = std::tuple<std::vector<SourceKey>, std::string, DeviceId, bool>;

  // Holding the sources keeps their addresses, which are in the key, from being used again.
  struct Stored {
    std::vector<Tensor> sources;
    DeviceId home;
    std::size_t bytes;
    std::mutex packing = {};
    std::atomic<bool> is_ready = false;
    Memory memory = {};
  };

  static Key key_of(const Weight& weight, bool streamed);

  mutable std::mutex mutex_;
  std::map<Key, std::weak_ptr<Stored>> stored_;
  std::size_t sweep_at_ = 0;  // The number of entries at which those of dead weights are next removed.
};

}  // namespace tandem
