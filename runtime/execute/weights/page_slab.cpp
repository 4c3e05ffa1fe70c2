#include "runtime/execute/weights/page_slab.h"

#include <sys/mman.h>
#include <unistd.h>

namespace tandem {

std::size_t PageSlab::room_for(std::size_t bytes) {
  constexpr std::size_t least_bytes = 64 << 10;
  const auto page = static_cast<std::size_t>(getpagesize());
  return bytes < least_bytes ? 0 : (bytes + page - 1) / page * page;
}

PageSlab::PageSlab(std::size_t capacity) {
  constexpr std::size_t least_capacity = 4 << 20;  // Wherever it starts, it then holds a huge page.
  if (capacity < least_capacity) return;
  void* const address = mmap(nullptr, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED) return;
  madvise(address, capacity, MADV_HUGEPAGE);  // It is advice, which the system may decline.
  start_ = static_cast<std::byte*>(address);
  capacity_ = capacity;
}

PageSlab::~PageSlab() {
  if (taken_ < capacity_) munmap(start_ + taken_, capacity_ - taken_);
}

Memory PageSlab::take(std::size_t bytes) {
  const std::size_t room = room_for(bytes);
  std::size_t offset = taken_;
  do {
    if (room == 0 || room > capacity_ - offset) return nullptr;
  } while (!taken_.compare_exchange_weak(offset, offset + room));
  return {start_ + offset, [room](std::byte* block) { munmap(block, room); }};
}

}  // namespace tandem
