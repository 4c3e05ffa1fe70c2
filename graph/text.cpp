#include "graph/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>

namespace tandem {
namespace {

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string shortest_decimal(double number) {
  std::array<char, 32> digits{};
  char* const end = digits.data() + digits.size();
  const auto narrow = static_cast<float>(number);
  return {
      digits.data(),
      (narrow == number ? std::to_chars(digits.data(), end, narrow) : std::to_chars(digits.data(), end, number)).ptr};
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part;
  }
  return text;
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
  const auto at = [&](std::size_t i) { return i < text.size() ? static_cast<unsigned char>(text[i]) : 0U; };
  const auto starts_c1_control = [&](std::size_t i) { return at(i) == 0xc2 && at(i + 1) >= 0x80 && at(i + 1) < 0xa0; };
  std::string safe;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (at(i) < 0x20 || at(i) == 0x7f || starts_c1_control(i) || starts_c1_control(i - 1)) {
      safe += concat("\\x", hex[at(i) / 16], hex[at(i) % 16]);
    } else {
      safe += text[i];
    }
  }
  return safe;
}

std::string quote(std::string_view text) { return concat('"', printable(text), '"'); }

const std::string* find_nearest(std::string_view word, const std::vector<std::string>& known) {
  constexpr std::size_t longest_compared = 200;
  const std::string wanted = lower_case(word.substr(0, longest_compared));
  const std::string* nearest = nullptr;
  std::size_t limit = std::max<std::size_t>(2, wanted.size() / 3) + 1;
  for (const std::string& candidate : known) {
    const std::size_t distance = edit_distance(wanted, lower_case(candidate.substr(0, longest_compared)));
    if (distance < limit && distance < std::max(wanted.size(), candidate.size())) {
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
