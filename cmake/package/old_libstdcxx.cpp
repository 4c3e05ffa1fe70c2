// What the shipped libraries expect of libstdc++, and that of GCC 12 lacks.

#include <cxxabi.h>

#include <exception>
#include <ios>

// Later versions construct std::cerr and its kin themselves, so newer code no longer does.
static const std::ios_base::Init standard_streams;

// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[noreturn]] void __cxa_call_terminate(void* exception) noexcept {
  if (exception != nullptr) abi::__cxa_begin_catch(exception);  // So that the terminate handler can name it.
  std::terminate();
}
