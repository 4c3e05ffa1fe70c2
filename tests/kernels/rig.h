#pragma once

#include <cstring>

#include "kernels/registry.h"

namespace tandem::test {

struct Subject {
  DeviceId id;
  Options options = {.threads = 1};
};

// A device with a few ints of its own and of pinned memory, and two queues.
struct Rig {
  static constexpr std::size_t bytes = 16 * sizeof(int);

  explicit Rig(const Subject& subject) : id(subject.id), device(open_device(id, subject.options)) {
    std::memset(host.get(), 0, bytes);
  }

  Location on_device(std::size_t i) const { return {id, memory.get() + i * sizeof(int)}; }
  Location on_host(std::size_t i) const { return {host_device, host.get() + i * sizeof(int)}; }
  int& operator[](std::size_t i) const { return reinterpret_cast<int*>(host.get())[i]; }

  // Sends an int up on one queue and down on the other.
  int round_trip(int value, bool waits = true) {
    (*this)[0] = value;
    first->copy(on_host(0), on_device(0), sizeof(int));
    first->record(*event);
    if (waits) second->wait(*event);
    second->copy(on_device(0), on_device(1), sizeof(int));
    second->copy(on_device(1), on_host(1), sizeof(int));
    second->record(*event);
    event->synchronize();
    if (!waits) first->drain();
    return (*this)[1];
  }

  DeviceId id;
  std::shared_ptr<Device> device;
  Memory memory = device->allocate(bytes);
  Memory host = open_device(host_device, {})->allocate(bytes);
  std::shared_ptr<void> pinned = device->page_lock(host, bytes);
  std::unique_ptr<Event> event = device->make_event();
  std::unique_ptr<Queue> first = device->make_queue();
  std::unique_ptr<Queue> second = device->make_queue();
};

}  // namespace tandem::test
