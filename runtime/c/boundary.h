// The edge of the C API: turns C's pointers into references, and exceptions into statuses.

#pragma once

#include <tandem/c_api.h>
#include <tandem/error.h>

#include <span>
#include <string>

#include "base/bad_argument.h"

namespace tandem::c {

Error null_argument(const char* name);

// Makes the exception that is being handled this thread's last error.
tandem_status keep_current_error() noexcept;

template <class Work>
tandem_status guarded(const Work& work) noexcept {
  try {
    work();
    return TANDEM_OK;
  } catch (...) {
    return keep_current_error();
  }
}

template <class T>
T* required(T* pointer, const char* name) {
  if (pointer == nullptr) throw null_argument(name);
  return pointer;
}

template <class T>
std::span<const T> required(const T* first, std::size_t count, const char* name) {
  return {count == 0 ? first : required(first, name), count};
}

// Sets `out` to what `make` returns, or to null if that throws.
template <class Handle, class Make>
tandem_status created(Handle** out, const Make& make) noexcept {
  return guarded([&] {
    *required(out, "out") = nullptr;
    *out = make();
  });
}

template <class List>
auto item_or_null(const List& list, std::size_t index) {
  return index < list.size() ? &list[index] : nullptr;
}

}  // namespace tandem::c
