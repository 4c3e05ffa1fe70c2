#include "kernels/sim/memory.h"

#include <sys/mman.h>

#include <cstdint>
#include <cstring>
#include <list>
#include <map>
#include <mutex>

#include "base/text.h"

namespace tandem::sim {
namespace {

std::uintptr_t number(const std::byte* address) { return reinterpret_cast<std::uintptr_t>(address); }

struct Range {
  DeviceId device;
  std::uintptr_t start = 0;
  std::size_t bytes = 0;
  std::byte* real = nullptr;

  bool holds(const std::byte* address, std::size_t size) const {
    return number(address) >= start && size <= bytes && number(address) - start <= bytes - size;
  }
};

struct Ledger {
  std::mutex mutex;
  std::map<std::uintptr_t, Range, std::greater<>> allocations;  // By start, so that lower_bound finds the holder.
  std::list<Range> page_locks;
};

// Never destroyed, since a static Model may free its memory after this file's statics have gone.
Ledger& ledger() {
  static Ledger& instance = *new Ledger;
  return instance;
}

Memory map_pages(DeviceId device, std::size_t bytes, int protection) {
  const std::size_t length = std::max<std::size_t>(bytes, 1);
  void* pages = mmap(nullptr, length, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) {
    throw Error({.code = ErrorCode::out_of_memory,
                 .where = to_string(device),
                 .cause = concat("cannot allocate ", bytes, " bytes of simulated memory"),
                 .mend = "free some host memory, or use smaller inputs"});
  }
  return {static_cast<std::byte*>(pages), [length](std::byte* address) { munmap(address, length); }};
}

Error misplaced(DeviceId device, std::size_t bytes, const std::string& what) {
  return Error({.code = ErrorCode::device_failure,
                .where = to_string(device),
                .cause = concat("was given ", bytes, " bytes that ", what)});
}

}  // namespace

Memory allocate(DeviceId device, std::size_t bytes) {
  const Memory real = map_pages(device, bytes, PROT_READ | PROT_WRITE);
  const Memory twin = map_pages(device, bytes, PROT_NONE);
  std::memset(real.get(), 0xff, bytes);
  Memory memory(twin.get(), [real, twin](std::byte* address) {
    const std::scoped_lock lock(ledger().mutex);
    ledger().allocations.erase(number(address));
  });
  const std::scoped_lock lock(ledger().mutex);
  ledger().allocations[number(twin.get())] = {device, number(twin.get()), bytes, real.get()};
  return memory;
}

std::shared_ptr<void> page_lock(DeviceId device, const Memory& host, std::size_t bytes) {
  std::unique_lock lock(ledger().mutex);
  const auto entry =
      ledger().page_locks.insert(ledger().page_locks.end(), {device, number(host.get()), bytes, host.get()});
  lock.unlock();
  return {host.get(), [host, entry](void* /*address*/) {
            const std::scoped_lock held(ledger().mutex);
            ledger().page_locks.erase(entry);
          }};
}

std::byte* resolve(DeviceId device, const std::byte* address, std::size_t bytes) {
  const std::scoped_lock lock(ledger().mutex);
  const auto found = ledger().allocations.lower_bound(number(address));
  if (found == ledger().allocations.end() || !found->second.holds(address, bytes)) {
    throw misplaced(device, bytes, "are not within its own memory");
  }
  const Range& range = found->second;
  if (range.device != device) throw misplaced(device, bytes, concat("belong to ", range.device));
  return range.real + (number(address) - range.start);
}

void require_pinned(DeviceId device, const std::byte* address, std::size_t bytes) {
  const std::scoped_lock lock(ledger().mutex);
  for (const Range& range : ledger().page_locks) {
    if (range.device == device && range.holds(address, bytes)) return;
  }
  throw misplaced(device, bytes, "are not within host memory that is page-locked for it");
}

}  // namespace tandem::sim
