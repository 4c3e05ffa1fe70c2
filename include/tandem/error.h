// How Tandem reports a failure.
#pragma once

#include <tandem/export.h>

#include <exception>
#include <string>

namespace tandem {

enum class ErrorCode {
  invalid_argument,    // An option or a tensor that the caller gave.
  invalid_model,       // A file that is malformed or contradicts itself.
  unsupported,         // Valid, but beyond what Tandem can run.
  io,                  // A file that cannot be read or written.
  device_unavailable,  // A device that this machine or build lacks.
  device_failure,      // A device or its library failed while working.
  out_of_memory,
  internal,           // A fault in Tandem.
  deadline_exceeded,  // RunOptions::deadline has passed.
  cancelled,          // RunOptions::cancellation was used.
  busy,               // A SessionPool has as many callers waiting as it allows.
  custom_operator,    // A function of a CustomOperator threw something other than an Error.
};

// The one exception that Tandem throws.
class TANDEM_API Error : public std::exception {
 public:
  struct Fields {
    ErrorCode code = ErrorCode::invalid_model;
    std::string where = {};  // Outermost first: the file, then the node or tensor.
    std::string cause = {};
    std::string mend = {};
  };

  explicit Error(Fields fields);

  ErrorCode code() const { return fields_.code; }
  const std::string& where() const { return fields_.where; }
  const std::string& cause() const { return fields_.cause; }
  const std::string& mend() const { return fields_.mend; }

  // "WHERE: CAUSE", and "  to mend: MEND" on a second line.
  const char* what() const noexcept override { return message_.c_str(); }

  // The same error with `outer` put in front of `where`.
  Error within(const std::string& outer) const;

 private:
  Fields fields_;
  std::string message_;
};

}  // namespace tandem
