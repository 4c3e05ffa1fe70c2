#include "graph/modules.h"

#include <ranges>

namespace tandem {

// PyTorch repeats the name of a container in that of each item.
std::string module_in_name(std::string_view name) {
  const std::size_t end = name.rfind(name.find('/') != std::string_view::npos ? '/' : '.');
  if (end == std::string_view::npos) return "";
  std::string path;
  std::string_view outer;
  for (const auto range : std::views::split(name.substr(0, end), '/')) {
    const std::string_view part(range.begin(), range.end());
    if (part.empty()) continue;
    const bool repeats = !outer.empty() && part.starts_with(outer) && part.substr(outer.size()).starts_with('.');
    if (!repeats && !path.empty()) path += '.';
    path += part.substr(repeats ? outer.size() : 0);
    outer = part;
  }
  return path;
}

std::vector<std::string_view> parts_of_module(std::string_view path) {
  constexpr int deepest = 32;
  std::vector<std::string_view> parts;
  for (const auto part : std::views::split(path, '.') | std::views::take(deepest))
    parts.emplace_back(part.begin(), part.end());
  return parts;
}

}  // namespace tandem
