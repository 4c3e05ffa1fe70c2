#include "runtime/measure/link_costs.h"

#include <algorithm>
#include <cstring>

#include "kernels/registry.h"
#include "report/timing.h"
#include "runtime/measure/stopwatch.h"

namespace tandem {
namespace {

constexpr std::size_t smallest_probe = 4;
constexpr std::size_t largest_probe = 16 << 20;
constexpr double long_probe_ms = 20;
constexpr Repeats probe_repeats{.least = 3, .most = 31, .patience_ms = 100};

void measure_queue(Device& device, Queue& queue, DeviceCosts& costs) {
  const std::unique_ptr<Event> event = device.make_event();
  std::vector<double> issues;
  const double round_trip_ms = median(time_calls({.least = 5, .most = 201, .patience_ms = 50}, [&] {
    const auto start = std::chrono::steady_clock::now();
    queue.record(*event);
    issues.push_back(ms_since(start));
    event->synchronize();
  }));
  costs.issue_us = 1e3 * median(issues);
  costs.wake_us = std::max(0.0, 1e3 * round_trip_ms - costs.issue_us) / 2;
}

// The latency is what one more tiny copy adds to a queue. Sizes then grow until the bandwidth shows.
LinkCosts measure_link(Queue& queue, Location from, Location to, std::size_t room) {
  const auto time = [&](std::size_t bytes, int copies) {
    return median(time_calls(probe_repeats, [&] {
      for (int copy = 0; copy < copies; ++copy) queue.copy(from, to, bytes);
      queue.drain();
    }));
  };
  const double tiny_ms = time(smallest_probe, 1);
  const int more = tiny_ms < 1 ? 16 : 1;
  const double latency_ms = std::max(0.0, time(smallest_probe, 1 + more) - tiny_ms) / more;

  std::size_t bytes = smallest_probe;
  double extra_ms = 0;
  do {
    bytes = std::min(16 * bytes, room);
    extra_ms = time(bytes, 1) - tiny_ms;
  } while (bytes < room && extra_ms < long_probe_ms);
  constexpr double resolution_ms = 1e-3;
  return {1e3 * latency_ms, static_cast<double>(bytes) / std::max(extra_ms, resolution_ms) / 1e6};
}

}  // namespace

void measure_links(DeviceCosts& costs, const std::vector<DeviceId>& present, const Options& options) {
  std::size_t room = largest_probe;
  for (const auto& [device, bytes] : options.budgets) {
    if (bytes >= buffer_alignment) room = std::min(room, bytes);
  }
  const std::shared_ptr<Device> device = open_device(costs.device, options);
  const Memory on_host = open_device(host_device, options)->allocate(room);
  std::memset(on_host.get(), 0, room);
  const std::shared_ptr<void> page_lock = device->page_lock(on_host, room);
  const Memory on_device = device->allocate(room);
  const Location host{host_device, on_host.get()};
  const Location own{costs.device, on_device.get()};
  const std::unique_ptr<Queue> queue = device->make_queue();

  measure_queue(*device, *queue, costs);
  costs.upload = measure_link(*queue, host, own, room);
  costs.download = measure_link(*queue, own, host, room);
  for (const DeviceId peer : present) {
    if (peer.is_host() || peer == costs.device || !device->target().copies_directly_from(peer)) continue;
    const Memory on_peer = open_device(peer, options)->allocate(room);
    costs.from_peers[peer] = measure_link(*device->make_queue(), {peer, on_peer.get()}, own, room);
  }
}

}  // namespace tandem
