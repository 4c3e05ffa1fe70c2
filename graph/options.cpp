#include <tandem/options.h>

#include <utility>

#include "graph/text.h"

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

}  // namespace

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
