#include "kernels/cpu/device.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "base/text.h"

namespace tandem::cpu {
namespace {

constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

// Memory is page-locked by the page, so no two allocations share one.
std::size_t alignment_for(std::size_t bytes) {
  return bytes >= huge_page_bytes ? huge_page_bytes : static_cast<std::size_t>(getpagesize());
}

void copy_bytes(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

class HostEvent final : public Event {
 public:
  void synchronize() override {}
};

class HostDevice final : public Device {
 public:
  explicit HostDevice(const Tuning& tuning) : target_(make_target(tuning)) {}

  const Target& target() const override { return *target_; }

  Memory allocate(std::size_t bytes) override {
    void* block = nullptr;
    if (posix_memalign(&block, alignment_for(bytes), std::max<std::size_t>(bytes, 1)) != 0) {
      throw Error({.code = ErrorCode::out_of_memory,
                   .where = to_string(host_device),
                   .cause = concat("cannot allocate ", bytes, " bytes"),
                   .mend = "free some memory, or use smaller inputs"});
    }
    // Only whole huge pages, so that the tail wastes nothing. It is advice, which the system may decline.
    if (bytes >= huge_page_bytes) madvise(block, bytes - bytes % huge_page_bytes, MADV_HUGEPAGE);
    return {static_cast<std::byte*>(block), [](std::byte* address) { std::free(address); }};
  }

  std::shared_ptr<void> page_lock(const Memory& host, std::size_t /*bytes*/) override { return host; }

  void write(std::byte* to, const std::byte* host, std::size_t bytes) override { copy_bytes(to, host, bytes); }
  void read(std::byte* host, const std::byte* from, std::size_t bytes) override { copy_bytes(host, from, bytes); }

  std::unique_ptr<Queue> make_queue() override { return std::make_unique<HostQueue>(); }
  std::unique_ptr<Event> make_event() override { return std::make_unique<HostEvent>(); }

 private:
  std::shared_ptr<const Target> target_;
};

}  // namespace

void HostQueue::copy(Location from, Location to, std::size_t bytes) {
  if (!from.device.is_host() || !to.device.is_host()) {
    throw Error({.code = ErrorCode::internal,
                 .where = to_string(host_device),
                 .cause = concat("the host's queue cannot copy from ", from.device, " to ", to.device)});
  }
  copy_bytes(to.address, from.address, bytes);
}

std::shared_ptr<Device> make_device(const Tuning& tuning) { return std::make_shared<HostDevice>(tuning); }

}  // namespace tandem::cpu
