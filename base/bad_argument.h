// Makes the Error for a mistake of the caller's.
#pragma once

#include <tandem/error.h>

#include <string>
#include <utility>

namespace tandem {

inline Error bad_argument(std::string where, std::string cause, std::string mend) {
  return Error({ErrorCode::invalid_argument, std::move(where), std::move(cause), std::move(mend)});
}

// For where the caller adds the place.
inline Error bad_argument(std::string cause, std::string mend) {
  return bad_argument("", std::move(cause), std::move(mend));
}

}  // namespace tandem
