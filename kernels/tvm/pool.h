#pragma once

#include <algorithm>
#include <vector>

#include "kernels/device.h"

namespace tandem::tvm {

// Workspaces of one device, for one thread or one stream, whose order makes reuse safe. It keeps every block, and takes
// the first that fits. So a second run gets the addresses of the first, allocates nothing, and can be captured.
class Pool {
 public:
  explicit Pool(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  std::byte* take(std::size_t bytes) {
    auto block = std::ranges::find_if(blocks_, [&](const Block& it) { return !it.taken && it.bytes >= bytes; });
    if (block == blocks_.end()) block = blocks_.insert(block, {device_->allocate(bytes), bytes});
    block->taken = true;
    return block->memory.get();
  }

  void give_back(const void* address) {
    for (Block& block : blocks_) block.taken &= block.memory.get() != address;
  }

  // Code that fails does not return what it took.
  void reclaim() {
    for (Block& block : blocks_) block.taken = false;
  }

 private:
  struct Block {
    Memory memory;
    std::size_t bytes = 0;
    bool taken = false;
  };

  std::shared_ptr<Device> device_;
  std::vector<Block> blocks_;
};

}  // namespace tandem::tvm
