// Maps numbers of any type to unsigned keys that sort in the same order, with both zeros equal and NaN last.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace tandem {

inline constexpr std::uint64_t key_sign_bit = std::uint64_t{1} << 63;

inline std::uint64_t sort_key(double number) {
  if (std::isnan(number)) return UINT64_MAX;
  const auto bits = std::bit_cast<std::uint64_t>(number);
  return number < 0 ? ~bits : bits | key_sign_bit;
}

inline std::uint64_t sort_key(std::int64_t number) { return static_cast<std::uint64_t>(number) ^ key_sign_bit; }
inline std::uint64_t sort_key(std::uint64_t number) { return number; }

}  // namespace tandem
