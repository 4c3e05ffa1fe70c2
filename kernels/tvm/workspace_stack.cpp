#include "kernels/tvm/workspace_stack.h"

#include <algorithm>

#include "base/text.h"
#include "kernels/tvm/convention.h"

namespace tandem::tvm {

std::byte* WorkspaceStack::take(std::size_t bytes) {
  if (bytes >> 60 != 0) {
    throw Error({.code = ErrorCode::out_of_memory,
                 .cause = concat("it asks for a workspace of ", bytes, " bytes"),
                 .mend = "compile the model for smaller inputs"});
  }
  const std::size_t start = loans_.empty() ? 0 : loans_.back().end;
  const std::size_t size = std::max((bytes + data_alignment - 1) / data_alignment * data_alignment, data_alignment);
  if (loans_.empty()) grow(size);
  const Memory overflow = start + size > capacity_ ? allocate_(size) : nullptr;
  loans_.push_back({overflow ? overflow.get() : block_.get() + start, start + size, overflow});
  peak_ = std::max(peak_, start + size);
  return loans_.back().address;
}

void WorkspaceStack::give_back(const void* address) {
  for (Loan& loan : loans_) {
    if (loan.address == address) loan.address = nullptr;
  }
  while (!loans_.empty() && loans_.back().address == nullptr) pop();
  if (loans_.empty()) grow(peak_);
}

void WorkspaceStack::reclaim() {
  while (!loans_.empty()) pop();
}

void WorkspaceStack::pop() {
  if (loans_.back().overflow && stream_ != nullptr) stream_->drain();
  loans_.pop_back();
}

// The old block goes first, so that a budget need not hold both.
void WorkspaceStack::grow(std::size_t bytes) {
  if (bytes <= capacity_) return;
  if (block_ && stream_ != nullptr) stream_->drain();
  block_.reset();
  capacity_ = 0;
  block_ = allocate_(bytes);
  capacity_ = bytes;
}

}  // namespace tandem::tvm
