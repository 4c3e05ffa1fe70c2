#pragma once

#include <string>
#include <string_view>

namespace tandem {

// Whether a byte of UTF-8 is any but the first of its character.
inline bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) == 0x80; }

// Text of more than `most` bytes loses its middle, so that no file can flood a terminal or a log.
inline std::string abridged(std::string_view text, std::size_t most) {
  if (text.size() <= most) return std::string(text);
  std::size_t head = most / 2;
  std::size_t tail = text.size() - most / 4;
  while (head > 0 && continues_character(text[head])) --head;
  while (tail < text.size() && continues_character(text[tail])) ++tail;
  return std::string(text.substr(0, head)).append("[...]").append(text.substr(tail));
}

}  // namespace tandem
