// The allocator behind TVM's TVMBackendAllocWorkspace.
#pragma once

#include <vector>

#include "kernels/device.h"

namespace tandem::tvm {

// Workspaces for one thread or one stream, whose order makes reuse safe. Generated code nests them, so they form a
// stack in one block, and every function finds the same bytes in the cache. Once each function has run, the block has
// its full size: later runs allocate nothing, get the same addresses, and can be captured.
class alignas(64) WorkspaceStack {
 public:
  // Where the work that uses the memory runs on a `stream`, that is drained before any is freed.
  explicit WorkspaceStack(Allocator allocate, Queue* stream = nullptr)
      : allocate_(std::move(allocate)), stream_(stream) {}

  std::byte* take(std::size_t bytes);
  void give_back(const void* address);

  // Code that fails does not return what it took.
  void reclaim();

 private:
  struct Loan {
    std::byte* address;  // Null once it is given back.
    std::size_t end;     // Its end in the block, were that large enough.
    Memory overflow;     // Its memory, where the block is not.
  };

  void pop();
  void grow(std::size_t bytes);

  Allocator allocate_;
  Queue* stream_;
  Memory block_;
  std::size_t capacity_ = 0;
  std::size_t peak_ = 0;
  std::vector<Loan> loans_;
};

}  // namespace tandem::tvm
