#include "base/limits.h"

#include "base/text.h"

namespace tandem::limits {

void Limit::require(std::uint64_t amount) const {
  if (amount <= most) return;
  throw Error({.code = code, .cause = concat("it is past the limit of ", most, ' ', unit), .mend = std::string(mend)});
}

}  // namespace tandem::limits
