// Hashes that tell whether bytes are the same. They find any accident, but do not stop a forger.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace tandem {

// XXH3's 128 bits, as 32 hexadecimal digits.
std::string digest_of(std::string_view bytes);

// Copies the bytes, and gives the digest of the copy for little more than the time of copying.
std::string copy_with_digest(std::string_view bytes, std::byte* to);

}  // namespace tandem
