// The CPU back end: its Target and its Device.
#pragma once

#include <memory>

#include "kernels/cpu/tuning.h"
#include "kernels/device.h"

namespace tandem::cpu {

// The calling thread. It has no state, and the CPU's kernels ignore the queue that they are made for.
class HostQueue final : public Queue {
 public:
  void copy(Location from, Location to, std::size_t bytes) override;
  void record(Event& /*event*/) override {}
  void wait(Event& event) override { event.synchronize(); }
  void drain() override {}
};

std::shared_ptr<const Target> make_target(const Tuning& tuning);
std::shared_ptr<Device> make_device(const Tuning& tuning);

}  // namespace tandem::cpu
