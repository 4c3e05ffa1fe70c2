// The lengths to which attention is padded, on a device that compiles a kernel for each length.
#pragma once

#include <cstdint>

namespace tandem::ops {

// Few distinct ones, and less than twice the length above 32. A length of 0 or 1 is kept.
std::int64_t padded_length(std::int64_t length);

}  // namespace tandem::ops
