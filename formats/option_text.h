// Sets Options from the words of the command line. The C and Python APIs use the same words.
#pragma once

#include <tandem/options.h>

#include <charconv>
#include <string_view>

#include "base/text.h"

namespace tandem {

// Sets an option from its words on the command line, less the dashes: "place" and "op:Conv=sim".
// A flag takes "true" or "false". An option that is a list grows. On failure nothing changes.
void set_option(Options& options, std::string_view name, const std::string& word);

template <class Number>
Number number_within(std::string_view word, Number least, Number most) {
  Number number{};
  const auto [end, failure] = std::from_chars(word.data(), word.data() + word.size(), number);
  if (failure == std::errc{} && end == word.data() + word.size() && number >= least && number <= most) return number;
  throw Error(
      {.code = ErrorCode::invalid_argument,
       .cause = quote(word) + " is not allowed here",
       .mend = concat("give a ", std::is_integral_v<Number> ? "whole " : "", "number from ", least, " to ", most)});
}

}  // namespace tandem
