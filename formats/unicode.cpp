#include "formats/unicode.h"

#include <tandem/error.h>

#include <algorithm>
#include <cstdint>

namespace tandem {
namespace {

enum class Encoding { utf8, utf16_little, utf16_big };

constexpr std::string_view utf8_mark = "\xef\xbb\xbf";

bool is_text_byte(char byte) {
  return static_cast<unsigned char>(byte) >= ' ' || byte == '\t' || byte == '\n' || byte == '\r';
}

// Without a mark, the first character is taken to be ASCII.
Encoding encoding_of(std::string_view bytes) {
  if (bytes.size() < 2) return Encoding::utf8;
  if (bytes.starts_with("\xff\xfe") || (is_text_byte(bytes[0]) && bytes[1] == 0)) return Encoding::utf16_little;
  if (bytes.starts_with("\xfe\xff") || (bytes[0] == 0 && is_text_byte(bytes[1]))) return Encoding::utf16_big;
  return Encoding::utf8;
}

void append_utf8(std::string& text, std::uint32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int following = 1 + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  text += static_cast<char>((0xff80U >> following) | (code >> (6 * following)));
  for (int i = following - 1; i >= 0; --i) text += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3f));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto damaged = [] {
    return Error({.cause = "the UTF-16 text is truncated or damaged", .mend = "save the file again, as UTF-8"});
  };
  const auto take_unit = [&]() -> std::uint32_t {
    if (bytes.size() < 2) throw damaged();
    const auto high = static_cast<unsigned char>(bytes[big_endian ? 0 : 1]);
    const auto low = static_cast<unsigned char>(bytes[big_endian ? 1 : 0]);
    bytes.remove_prefix(2);
    return high * 256U + low;
  };
  std::string text;
  while (!bytes.empty()) {
    std::uint32_t code = take_unit();
    if (code >= 0xd800 && code < 0xe000) {
      const std::uint32_t second = take_unit();
      if (code >= 0xdc00 || second < 0xdc00 || second >= 0xe000) throw damaged();
      code = 0x10000 + ((code - 0xd800) << 10) + (second - 0xdc00);
    }
    append_utf8(text, code);
  }
  return text;
}

}  // namespace

bool looks_like_text(std::string_view bytes) {
  constexpr std::size_t sample = 16;
  return encoding_of(bytes) != Encoding::utf8 || std::ranges::all_of(bytes.substr(0, sample), is_text_byte);
}

std::string to_utf8(std::string_view bytes) {
  const Encoding encoding = encoding_of(bytes);
  std::string text =
      encoding == Encoding::utf8 ? std::string(bytes) : from_utf16(bytes, encoding == Encoding::utf16_big);
  if (text.starts_with(utf8_mark)) text.erase(0, utf8_mark.size());
  return text;
}

}  // namespace tandem
