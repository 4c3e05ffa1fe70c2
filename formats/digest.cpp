#include "formats/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstring>

namespace tandem {
namespace {

std::string spell_digest(XXH128_hash_t hash) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, hash);
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (const unsigned char byte : canonical.digest) text += {digits[byte / 16], digits[byte % 16]};
  return text;
}

}  // namespace

std::string digest_of(std::string_view bytes) { return spell_digest(XXH3_128bits(bytes.data(), bytes.size())); }

std::string copy_with_digest(std::string_view bytes, std::byte* to) {
  constexpr std::size_t step = 128 << 10;  // It is still in the cache when it is hashed.
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  for (std::size_t offset = 0; offset < bytes.size(); offset += step) {
    const std::string_view part = bytes.substr(offset, step);
    std::memcpy(to + offset, part.data(), part.size());
    XXH3_128bits_update(&state, to + offset, part.size());
  }
  return spell_digest(XXH3_128bits_digest(&state));
}

}  // namespace tandem
