#include "runtime/c/boundary.h"

#include <tandem/version.h>

#include <exception>
#include <new>

#include "base/text.h"

namespace tandem::c {
namespace {

// The exception is kept, not its text, as memory may have run out.
thread_local std::exception_ptr last_exception;
thread_local const char* last_message = "";

tandem_status status_of(ErrorCode code) {
  switch (code) {
    case ErrorCode::invalid_argument:
      return TANDEM_INVALID_ARGUMENT;
    case ErrorCode::invalid_model:
      return TANDEM_INVALID_MODEL;
    case ErrorCode::unsupported:
      return TANDEM_UNSUPPORTED;
    case ErrorCode::io:
      return TANDEM_IO;
    case ErrorCode::device_unavailable:
      return TANDEM_DEVICE_UNAVAILABLE;
    case ErrorCode::device_failure:
      return TANDEM_DEVICE_FAILURE;
    case ErrorCode::out_of_memory:
      return TANDEM_OUT_OF_MEMORY;
    case ErrorCode::deadline_exceeded:
      return TANDEM_DEADLINE_EXCEEDED;
    case ErrorCode::cancelled:
      return TANDEM_CANCELLED;
    case ErrorCode::busy:
      return TANDEM_BUSY;
    case ErrorCode::custom_operator:
      return TANDEM_CUSTOM_OPERATOR;
    case ErrorCode::internal:
      break;
  }
  return TANDEM_INTERNAL;
}

}  // namespace

Error null_argument(const char* name) {
  return bad_argument("", concat("the argument ", quote(name), " is null"), "check the call that should have set it");
}

tandem_status keep_current_error() noexcept {
  last_exception = std::current_exception();
  try {
    throw;
  } catch (const Error& error) {
    last_message = error.what();
    return status_of(error.code());
  } catch (const std::bad_alloc&) {
    last_message = "the host is out of memory";
    return TANDEM_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    last_message = error.what();
  } catch (...) {
    last_message = "an exception of an unknown type was thrown";
  }
  return TANDEM_INTERNAL;
}

}  // namespace tandem::c

const char* tandem_last_error() { return tandem::c::last_message; }
const char* tandem_version() { return tandem::version(); }
