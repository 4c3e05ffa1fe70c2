// Building messages: joining, quoting and escaping text, suggesting a name, and giving an Error its place.
#pragma once

#include <tandem/error.h>
#include <tandem/tensor.h>

#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace tandem {

std::string shortest_decimal(double number);

// As printf's %.*f and %.*g would, but whatever the process's locale is.
std::string fixed_decimal(double number, int decimals);
std::string significant_decimal(double number, int digits);

// Joins strings, numbers and anything that has a to_string.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  const auto append = [&text]<class T>(const T& part) {
    if constexpr (std::is_convertible_v<T, std::string_view> || std::is_same_v<T, char>) {
      text += part;
    } else if constexpr (std::is_floating_point_v<T>) {
      text += shortest_decimal(part);
    } else if constexpr (std::is_integral_v<T>) {
      text += std::to_string(part);
    } else {
      text += to_string(part);
    }
  };
  (append(parts), ...);
  return text;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");
// Whether a byte of UTF-8 is any but the first of its character.
inline bool continues_character(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) == 0x80; }

// Text of more than `most` bytes loses its middle, so that no file can flood a terminal or a log.
std::string abridged(std::string_view text, std::size_t most);

std::string lower_case(std::string_view text);

// A user's text as valid UTF-8 with its control characters escaped, so that it is safe on a terminal.
std::string printable(std::string_view text);

// The same in double quotes.
std::string quote(std::string_view text);

// The one of `known` that `word` may be a slip for, or null.
const std::string* find_nearest(std::string_view word, const std::vector<std::string>& known);

// A mend for an unknown word: the nearest of `known` if one is close, else a list of them.
std::string suggest(std::string_view word, const std::vector<std::string>& known);

// Returns what `work` does; an Error from it gets `where()` in front of its own place.
template <class Where, class Work>
decltype(auto) located(const Where& where, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw error.within(where());
  }
}

}  // namespace tandem
