// How long kernels and copies take on a device: the contents of a cost file.
#pragma once

#include <tandem/device_id.h>

#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace tandem {

// What a kernel has to do. It names no node and no implementation, so a time is found again in another plan.
struct Work {
  std::string ops;     // "Conv+Relu"
  std::string output;  // The type of its first result.
  double operations = 0;
  double bytes = 0;  // Read and written.
  // The time that the chosen kernel takes for each operation, over that of the device's tuned float32 product.
  // It is no part of the work's identity.
  double slowdown = 1;

  auto identity() const { return std::tie(ops, output, operations, bytes); }
  friend auto operator<=>(const Work& a, const Work& b) { return a.identity() <=> b.identity(); }
  friend bool operator==(const Work& a, const Work& b) { return a.identity() == b.identity(); }
};

struct KernelTime {
  Work work;
  double ms = 0;
  std::string node = {};       // One that does this work, for readers.
  bool knows_slowdown = true;  // A cost file need not give it.
};

// A device's timed kernels, in the order given.
class KernelTimes {
 public:
  KernelTimes() = default;
  KernelTimes(std::vector<KernelTime> kernels);

  const std::vector<KernelTime>& all() const { return kernels_; }

  // Null if this work was not timed.
  const KernelTime* find(const Work& work) const;

  // Those whose operators start with `ops`. Of very many it takes an even sample, so that its time is bounded.
  std::vector<const KernelTime*> sample(std::string_view ops = {}) const;

 private:
  std::vector<KernelTime> kernels_;
  std::vector<std::size_t> by_work_;
};

struct LinkCosts {
  double latency_us = 0;
  double gb_per_s = 1;

  double ms(std::size_t bytes) const { return latency_us / 1e3 + static_cast<double>(bytes) / gb_per_s / 1e6; }
};

enum class Basis { estimated, measured, simulated };

std::string to_string(Basis basis);

// How long things take on one device. docs/costs.md describes each field.
struct DeviceCosts {
  DeviceId device;
  Basis basis = Basis::estimated;
  std::string description = {};
  double speed = 1;  // Divides the time of every kernel.

  // The roofline, at rates that good kernels reach.
  double gflop_per_s = 1;
  double gb_per_s = 1;
  double launch_us = 0;

  // Of an accelerator.
  double issue_us = 0;  // What the calling thread spends to queue a step.
  double wake_us = 0;   // Until an idle queue starts on new work, or a waiter hears that work has ended.
  LinkCosts upload = {};
  LinkCosts download = {};
  std::map<DeviceId, LinkCosts> from_peers = {};

  KernelTimes kernels = {};

  double roofline_ms(const Work& work) const;

  // Exact for work that was timed. For other work it is the roofline, scaled as the most similar timed work needs it.
  double kernel_ms(const Work& work) const;
};

// The content of a cost file.
using Costs = std::vector<DeviceCosts>;

}  // namespace tandem
