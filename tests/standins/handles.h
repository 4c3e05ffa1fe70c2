#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <utility>

namespace tandem::standin {

// Thrown within a stand-in when its caller breaks a rule, and reported at its boundary.
struct BrokenRule {
  std::string what;
};

inline void require(bool holds, const char* otherwise) {
  if (!holds) throw BrokenRule{otherwise};
}

inline bool is_aligned(const void* address, std::size_t alignment) {
  return reinterpret_cast<std::uintptr_t>(address) % alignment == 0;
}

inline std::uintptr_t next_handle() {
  static std::atomic<std::uintptr_t> last = 0x100;
  return last += 0x10;
}

// The objects behind one kind of opaque handle. No handle is given out twice, so a stale one is always noticed.
template <class Handle, class Object>
class Handles {
 public:
  Handle add(Object object) {
    const auto handle = reinterpret_cast<Handle>(next_handle());  // NOLINT(performance-no-int-to-ptr)
    objects_.emplace(handle, std::move(object));
    return handle;
  }

  Object& at(Handle handle) {
    const auto found = objects_.find(handle);
    require(found != objects_.end(), "a handle was never made, or has been destroyed");
    return found->second;
  }

  void remove(Handle handle) {
    at(handle);
    objects_.erase(handle);
  }

  std::map<Handle, Object>& all() { return objects_; }

 private:
  std::map<Handle, Object> objects_;
};

}  // namespace tandem::standin
