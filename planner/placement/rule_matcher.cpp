#include "planner/placement/rule_matcher.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/text.h"
#include "graph/modules.h"

namespace tandem {
namespace {

constexpr std::string_view op_prefix = "op:";

bool is_for_operators(const PlacementRule& rule) { return rule.pattern.starts_with(op_prefix); }

bool is_plain_name(const PlacementRule& rule) {
  return !is_for_operators(rule) && rule.pattern.find_first_of("*?[\\") == std::string::npos;
}

// A name that holds glob characters also matches as written.
bool matches(const std::string& glob, const std::string& name) {
  return glob == name || fnmatch(glob.c_str(), name.c_str(), 0) == 0;
}

// The module's own path, and those of the modules around it.
std::vector<std::string> paths_to(const std::string& module) {
  std::vector<std::string> paths;
  for (const std::string_view part : parts_of_module(module)) {
    paths.push_back(paths.empty() ? std::string(part) : concat(paths.back(), '.', part));
  }
  return paths;
}

std::vector<int> match_glob(const Graph& graph, const PlacementRule& rule) {
  const bool by_operator = is_for_operators(rule);
  const std::string glob = rule.pattern.substr(by_operator ? op_prefix.size() : 0);
  std::unordered_map<std::string_view, bool> modules;
  const auto is_in_module = [&](const Node& node) {
    const auto [entry, is_new] = modules.try_emplace(node.module);
    if (is_new)
      entry->second = std::ranges::any_of(paths_to(node.module), [&](auto& path) { return matches(glob, path); });
    return entry->second;
  };
  std::vector<int> matched;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    if (by_operator ? matches(glob, node.op->name) : matches(glob, node.name) || is_in_module(node))
      matched.push_back(index);
  }
  return matched;
}

Error unmatched(const Graph& graph, const PlacementRule& rule) {
  std::set<std::string> patterns;
  for (const Node& node : graph.nodes) {
    patterns.insert(is_for_operators(rule) ? concat(op_prefix, node.op->name) : node.name);
    if (!is_for_operators(rule) && !node.module.empty()) patterns.insert(node.module);
  }
  return Error({.code = ErrorCode::invalid_argument,
                .where = graph.source,
                .cause = concat("the placement rule ", quote(rule.pattern), " matches no node"),
                .mend = suggest(rule.pattern, {patterns.begin(), patterns.end()})});
}

}  // namespace

std::vector<std::vector<int>> match_rules(const Graph& graph, const std::vector<PlacementRule>& rules) {
  std::unordered_map<std::string_view, std::vector<int>> named;
  for (const PlacementRule& rule : rules) named.try_emplace(rule.pattern);
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    if (const auto found = named.find(graph.nodes[index].name); found != named.end()) found->second.push_back(index);
  }
  std::vector<std::vector<int>> matched;
  for (const PlacementRule& rule : rules) {
    const bool names_a_node = is_plain_name(rule) && !named.at(rule.pattern).empty();
    matched.push_back(names_a_node ? named.at(rule.pattern) : match_glob(graph, rule));
    if (matched.back().empty()) throw unmatched(graph, rule);
  }
  return matched;
}

}  // namespace tandem
