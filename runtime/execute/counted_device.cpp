#include "runtime/execute/counted_device.h"

#include "base/text.h"

namespace tandem {

Memory CountedDevice::adopt(std::byte* memory, std::size_t bytes) {
  std::size_t used = *used_;
  do {
    if (budget_ && bytes > *budget_ - used) {
      throw Error({.code = ErrorCode::out_of_memory,
                   .cause = concat("cannot allocate ", bytes, " bytes: the Model and its Sessions hold ", used,
                                   " of the budget of ", *budget_, " bytes on ", target().id()),
                   .mend = "raise the budget, or keep fewer Sessions at a time"});
    }
  } while (!used_->compare_exchange_weak(used, used + bytes));
  return {memory, [count = used_, bytes](std::byte* /*memory*/) { *count -= bytes; }};
}

// The bytes are counted before they are allocated, and until they have been freed.
Memory CountedDevice::allocate(std::size_t bytes) {
  struct Counted {
    Memory count;
    Memory memory = {};
  };
  const auto counted = std::make_shared<Counted>(adopt(nullptr, bytes));
  counted->memory = device_->allocate(bytes);
  return {counted, counted->memory.get()};
}

}  // namespace tandem
