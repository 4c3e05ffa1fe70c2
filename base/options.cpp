#include <tandem/options.h>

#include <charconv>
#include <cmath>
#include <map>
#include <utility>

#include "base/text.h"

namespace tandem {
namespace {

// Splits at the last '=', since a node's name may hold one and a device's may not.
std::pair<std::string_view, std::string_view> sides_of(std::string_view rule, std::string_view form) {
  const std::size_t equals = rule.rfind('=');
  if (equals == std::string_view::npos || equals == 0) {
    throw Error({.code = ErrorCode::invalid_argument,
                 .cause = concat(quote(rule), " is not a rule"),
                 .mend = concat("write ", form)});
  }
  return {rule.substr(0, equals), rule.substr(equals + 1)};
}

bool has_index(std::string_view device) { return device.find(':') != std::string_view::npos; }

std::size_t parse_size(std::string_view text) {
  static const std::map<std::string, double> units = {
      {"", 1},         {"b", 1},        {"kb", 1e3},     {"mb", 1e6},   {"gb", 1e9},   {"tb", 1e12},  {"kib", 0x1p10},
      {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}, {"k", 0x1p10}, {"m", 0x1p20}, {"g", 0x1p30}, {"t", 0x1p40}};
  double number = -1;
  const char* const after = std::from_chars(text.data(), text.data() + text.size(), number).ptr;
  const std::string_view suffix = text.substr(static_cast<std::size_t>(after - text.data()));
  const auto unit = units.find(lower_case(suffix.substr(suffix.starts_with(' ') ? 1 : 0)));
  if (unit != units.end() && number >= 0 && number * unit->second <= 0x1p53) {
    return static_cast<std::size_t>(std::llround(number * unit->second));
  }
  throw Error({.code = ErrorCode::invalid_argument,
               .cause = concat(quote(text), " is not a size"),
               .mend = "write a number of bytes, or one with a unit, as in 512MB or 1.5GiB"});
}

}  // namespace

Budget Budget::parse(std::string_view rule) {
  const auto [device, size] = sides_of(rule, "DEVICE=SIZE, as in cuda=512MB");
  return {DeviceId::parse(device), parse_size(size)};
}

PlacementRule PlacementRule::parse(std::string_view rule) {
  const auto [pattern, device] = sides_of(rule, "PATTERN=DEVICE, as in op:Conv=cuda");
  return {std::string(pattern), DeviceId::parse(device)};
}

Remap Remap::parse(std::string_view rule) {
  const auto [from, to] = sides_of(rule, "DEVICE=DEVICE, as in cuda=sim");
  return {.from = DeviceId::parse(from),
          .to = DeviceId::parse(to),
          .any_index = !has_index(from),
          .keep_index = !has_index(from) && !has_index(to)};
}

}  // namespace tandem
