#include "planner/placement/rule_matcher.h"

#include <fnmatch.h>

#include <set>
#include <unordered_map>

#include "base/text.h"

namespace tandem {
namespace {

constexpr std::string_view op_prefix = "op:";

bool is_for_operators(const PlacementRule& rule) { return rule.pattern.starts_with(op_prefix); }

bool is_plain_name(const PlacementRule& rule) {
  return !is_for_operators(rule) && rule.pattern.find_first_of("*?[\\") == std::string::npos;
}

// A name that holds glob characters also matches as written.
std::vector<int> match_glob(const Graph& graph, const PlacementRule& rule) {
  const bool by_operator = is_for_operators(rule);
  const std::string glob = rule.pattern.substr(by_operator ? op_prefix.size() : 0);
  std::vector<int> matches;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const std::string& name = by_operator ? graph.nodes[index].op->name : graph.nodes[index].name;
    if (glob == name || fnmatch(glob.c_str(), name.c_str(), 0) == 0) matches.push_back(index);
  }
  return matches;
}

Error unmatched(const Graph& graph, const PlacementRule& rule) {
  std::set<std::string> patterns;
  for (const Node& node : graph.nodes) {
    patterns.insert(is_for_operators(rule) ? concat(op_prefix, node.op->name) : node.name);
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
  std::vector<std::vector<int>> matches;
  for (const PlacementRule& rule : rules) {
    matches.push_back(is_plain_name(rule) ? named.at(rule.pattern) : match_glob(graph, rule));
    if (matches.back().empty()) throw unmatched(graph, rule);
  }
  return matches;
}

}  // namespace tandem
