// The one function that oneDNN needs and the libstdc++ of GCC 12 and 13 lacks.

#include <cxxabi.h>

#include <exception>

// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[noreturn]] void __cxa_call_terminate(void* exception) noexcept {
  if (exception != nullptr) abi::__cxa_begin_catch(exception);  // So that the terminate handler can name it.
  std::terminate();
}
