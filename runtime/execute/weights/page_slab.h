// Memory for many weights that are made together.
#pragma once

#include <atomic>
#include <cstddef>

#include "kernels/device.h"

namespace tandem {

// One stretch of the host's memory on huge pages, which are several times faster to get than small ones. Its blocks
// are freed one by one, and may outlive it. Safe to share between threads.
class PageSlab {
 public:
  // What a block takes of a slab's capacity. It is 0 for one that is too small to have pages of its own.
  static std::size_t room_for(std::size_t bytes);

  explicit PageSlab(std::size_t capacity);
  PageSlab(const PageSlab&) = delete;
  PageSlab& operator=(const PageSlab&) = delete;
  ~PageSlab();  // Frees what was not taken.

  // Null if the block should be allocated by itself.
  Memory take(std::size_t bytes);

 private:
  std::byte* start_ = nullptr;
  std::size_t capacity_ = 0;
  std::atomic<std::size_t> taken_ = 0;
};

}  // namespace tandem
