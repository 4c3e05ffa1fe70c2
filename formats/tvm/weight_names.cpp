#include "formats/tvm/weight_names.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace tandem::tvm {
namespace {

constexpr std::string_view decimal_digits = "0123456789";

bool is_from_relay(const std::string& name) {
  return name.size() > 1 && name[0] == 'p' && name.find_first_not_of(decimal_digits, 1) == std::string::npos;
}

std::string without_digits(std::string name) {
  std::erase_if(name, [](char letter) { return decimal_digits.find(letter) != std::string_view::npos; });
  return name;
}

// As in conv0_weight or layer1.0.bn1.bias.
bool names_a_layers_part(const std::string& name) {
  constexpr std::array parts = {"weight", "bias", "gamma", "beta"};
  std::string words = lower_case(without_digits(name)) + '_';
  std::ranges::replace_if(words, [](char letter) { return letter < 'a' || letter > 'z'; }, '_');
  return std::ranges::any_of(parts, [&](const char* part) { return words.find(concat('_', part, '_')) != words.npos; });
}

}  // namespace

// Relay renames every weight that it is given to p0, p1 and so on. Otherwise weights keep their framework's names, and
// come after the first input.
std::set<std::string> named_as_weights(const GraphJson& graph, const Weights& given) {
  std::vector<std::string> arguments;
  for (const GraphJson::Node& node : graph.nodes) {
    if (node.is_argument()) arguments.push_back(node.name);
  }
  std::set<std::string> names;
  std::ranges::copy_if(arguments, std::inserter(names, names.end()), is_from_relay);
  if (!names.empty() || arguments.empty()) return names;

  std::set<std::string> patterns;
  for (const auto& [name, tensor] : given) patterns.insert(without_digits(name));
  std::copy_if(arguments.begin() + 1, arguments.end(), std::inserter(names, names.end()), [&](const std::string& name) {
    return names_a_layers_part(name) || patterns.contains(without_digits(name));
  });
  return names;
}

}  // namespace tandem::tvm
