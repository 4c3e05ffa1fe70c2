#include "base/text.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <numeric>

namespace tandem {
namespace {

// Any distance from `limit` up may be given as `limit`.
std::size_t edit_distance(std::string_view a, std::string_view b, std::size_t limit) {
  while (!a.empty() && b.starts_with(a.front())) {
    a.remove_prefix(1);
    b.remove_prefix(1);
  }
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
    if (std::ranges::min(row) >= limit) return limit;
  }
  return row.back();
}

// The length of the character that `text` starts with, or 0 for bytes that are not UTF-8, a control character, or one
// that breaks or reverses a line.
std::size_t printable_length(std::string_view text) {
  constexpr std::array<std::uint32_t, 5> least_of_length{0, 0, 0xa0, 0x800, 0x10000};
  const auto first = static_cast<unsigned char>(text.front());
  if (first < 0x80) return first >= 0x20 && first != 0x7f ? 1 : 0;
  const auto length = static_cast<std::size_t>(std::countl_one(first));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  std::uint32_t code = first & (0x7fU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if (!continues_character(byte)) return 0;
    code = code << 6 | (static_cast<unsigned char>(byte) & 0x3fU);
  }
  const bool valid = code >= least_of_length.at(length) && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff);
  const bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return valid && !reorders ? length : 0;
}

template <class... Format>
std::string spell_number(auto number, Format... format) {
  std::array<char, 400> text{};  // The largest double has 309 digits.
  return {text.data(), std::to_chars(text.begin(), text.end(), number, format...).ptr};
}

}  // namespace

std::string shortest_decimal(double number) {
  const auto narrow = static_cast<float>(number);
  return narrow == number ? spell_number(narrow) : spell_number(number);
}

std::string fixed_decimal(double number, int decimals) {
  return spell_number(number, std::chars_format::fixed, decimals);
}

std::string significant_decimal(double number, int digits) {
  return spell_number(number, std::chars_format::general, digits);
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part;
  }
  return text;
}

std::string abridged(std::string_view text, std::size_t most) {
  if (text.size() <= most) return std::string(text);
  std::size_t head = most / 2;
  std::size_t tail = text.size() - most / 4;
  while (head > 0 && continues_character(text[head])) --head;
  while (tail < text.size() && continues_character(text[tail])) ++tail;
  return std::string(text.substr(0, head)).append("[...]").append(text.substr(tail));
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::string printable(std::string_view text) {
  constexpr std::string_view hex = "0123456789abcdef";
  std::string safe;
  while (!text.empty()) {
    const std::size_t length = printable_length(text);
    const auto first = static_cast<unsigned char>(text.front());
    if (length > 0) {
      safe += text.substr(0, length);
    } else {
      safe += concat("\\x", hex[first / 16], hex[first % 16]);
    }
    text.remove_prefix(std::max<std::size_t>(length, 1));
  }
  return safe;
}

std::string quote(std::string_view text) {
  constexpr std::size_t longest_quoted = 400;
  return concat('"', printable(abridged(text, longest_quoted)), '"');
}

const std::string* find_nearest(std::string_view word, const std::vector<std::string>& known) {
  constexpr std::size_t longest_compared = 200;
  const std::string wanted = lower_case(word.substr(0, longest_compared));
  const std::string* nearest = nullptr;
  std::size_t limit = std::max<std::size_t>(2, wanted.size() / 3) + 1;
  for (const std::string& candidate : known) {
    const std::size_t distance = edit_distance(wanted, lower_case(candidate.substr(0, longest_compared)), limit);
    // Two short words that share half of their letters are different words, unless only the order differs.
    if (distance < limit && (2 * distance < std::max(wanted.size(), candidate.size()) ||
                             std::ranges::is_permutation(wanted, lower_case(candidate)))) {
      limit = distance;
      nearest = &candidate;
    }
  }
  return nearest;
}

std::string suggest(std::string_view word, const std::vector<std::string>& known) {
  constexpr std::size_t most_listed = 12;
  if (const std::string* nearest = find_nearest(word, known)) return concat("did you mean ", quote(*nearest), "?");
  if (known.empty()) return "remove it";
  std::vector<std::string> listed;
  for (std::size_t i = 0; i < std::min(known.size(), most_listed); ++i) listed.push_back(quote(known[i]));
  return concat("use one of ", join(listed), known.size() > most_listed ? ", ..." : "");
}

}  // namespace tandem
