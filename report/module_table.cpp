#include "report/module_table.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "graph/modules.h"
#include "report/format.h"

namespace tandem {
namespace {

constexpr std::size_t most_table_rows = 44;
constexpr std::size_t most_children = 24;
constexpr std::size_t most_kernels_named = 2;
constexpr std::size_t longest_label = 60;

// A node with the way to it: its modules, and last its operator, or nothing if it launches no kernel.
struct Member {
  const PlanSummary::Node* node;
  std::vector<std::string_view> path;
  bool launches;
};

struct Module {
  std::string label;
  std::vector<const Member*> members = {};
  std::size_t depth = 0;  // The parts of their paths that it stands for.
  bool can_open = true;
  std::vector<Module> children = {};  // Once it is open.

  double ms() const {
    double sum = 0;
    for (const Member* member : members) sum += member->node->predicted_ms;
    return sum;
  }

  std::pair<double, std::size_t> weight() const { return {ms(), members.size()}; }
};

// What must be equal for two layers to share a row.
using Likeness = std::map<std::pair<DeviceId, std::string_view>, int>;

Likeness likeness_of(const Module& module) {
  Likeness likeness;
  for (const Member* member : module.members) {
    if (member->node->reason != "folded") likeness[{member->node->device, ""}] = 0;
    if (member->launches) ++likeness[{member->node->device, member->node->kernel}];
  }
  return likeness;
}

// "layer" for "layer3", and nothing for a name that ends in no number.
std::optional<std::string_view> stem_of(std::string_view name) {
  const std::size_t length = name.find_last_not_of("0123456789") + 1;
  return length < name.size() ? std::optional(name.substr(0, length)) : std::nullopt;
}

void join_repeats(std::vector<Module>& modules) {
  std::vector<Module> joined;
  for (auto first = modules.begin(); first != modules.end();) {
    const std::optional<std::string_view> stem = stem_of(first->label);
    const Likeness likeness = stem ? likeness_of(*first) : Likeness();
    const auto end = std::find_if(first + 1, modules.end(), [&](const Module& next) {
      return !stem || stem_of(next.label) != stem || likeness_of(next) != likeness;
    });
    Module& all = joined.emplace_back(*first);
    if (end - first > 1) all.label += concat('-', (end - 1)->label.substr(stem->size()), " (x", end - first, ')');
    for (++first; first != end; ++first)
      all.members.insert(all.members.end(), first->members.begin(), first->members.end());
  }
  modules = std::move(joined);
}

// Keeps the dearest, in their order.
void join_the_least(std::vector<Module>& modules) {
  if (modules.size() <= most_children) return;
  std::vector<std::pair<std::pair<double, std::size_t>, std::ptrdiff_t>> ranks;
  for (const Module& module : modules) ranks.emplace_back(module.weight(), -std::ssize(ranks));
  auto sorted = ranks;
  std::ranges::nth_element(sorted, sorted.begin() + most_children - 1, std::greater());
  std::vector<Module> kept;
  Module others{.label = concat('(', modules.size() - most_children + 1, " others)"), .can_open = false};
  for (std::size_t index = 0; index < modules.size(); ++index) {
    if (ranks[index] > sorted[most_children - 1]) {
      kept.push_back(std::move(modules[index]));
    } else {
      others.members.insert(others.members.end(), modules[index].members.begin(), modules[index].members.end());
    }
  }
  kept.push_back(std::move(others));
  modules = std::move(kept);
}

std::vector<Module> children_of(const Module& module) {
  std::vector<Module> children;
  std::map<std::pair<std::string_view, bool>, std::size_t> places;
  for (const Member* member : module.members) {
    const std::string_view part = member->path[module.depth];
    const bool is_module = module.depth + 1 < member->path.size();
    const auto [place, is_new] = places.try_emplace({part, is_module}, children.size());
    if (is_new) {
      children.push_back({is_module      ? std::string(part)
                          : part.empty() ? "(folded, fused, views)"
                                         : concat('(', part, ')'),
                          {},
                          module.depth + 1,
                          is_module});
    }
    children[place->second].members.push_back(member);
  }
  join_repeats(children);
  join_the_least(children);
  return children;
}

// A module that holds only one other takes its place, and one that holds only operators is not worth opening.
void simplify(Module& module) {
  while (module.can_open) {
    const std::vector<Module> children = children_of(module);
    module.can_open = std::ranges::any_of(children, &Module::can_open);
    if (children.size() > 1 || !module.can_open) return;
    module.label += '.' + children.front().label;
    ++module.depth;
  }
}

void open_dearest(Module& root) {
  std::multimap<std::pair<double, std::size_t>, Module*, std::greater<>> closed{{{}, &root}};
  for (std::size_t rows = 0; !closed.empty();) {
    Module& module = *closed.extract(closed.begin()).mapped();
    std::vector<Module> children = children_of(module);
    if (rows + children.size() > most_table_rows) continue;
    rows += children.size();
    module.children = std::move(children);
    for (Module& child : module.children) {
      simplify(child);
      if (child.can_open) closed.emplace(child.weight(), &child);
    }
  }
}

std::string describe_kernels(const Module& module) {
  std::map<std::string_view, std::pair<double, int>> kernels;
  for (const Member* member : module.members) {
    if (!member->launches) continue;
    kernels[member->node->kernel].first += member->node->predicted_ms;
    ++kernels[member->node->kernel].second;
  }
  std::multimap<std::pair<double, int>, std::string_view, std::greater<>> dearest;
  for (const auto& [name, use] : kernels) dearest.emplace(use, name);
  std::vector<std::string> words;
  int others = 0;
  for (const auto& [use, name] : dearest) {
    if (words.size() < most_kernels_named) {
      words.push_back(concat(use.second, ' ', name));
    } else {
      others += use.second;
    }
  }
  if (others > 0) words.push_back(concat(others, " more"));
  return words.empty() ? "-" : join(words);
}

void add_rows(const Module& parent, const std::string& indent, std::vector<std::vector<std::string>>& rows) {
  for (const Module& module : parent.children) {
    std::set<std::string> devices;
    std::size_t folded = 0;
    for (const Member* member : module.members) {
      if (member->node->reason == "folded") {
        ++folded;
      } else {
        devices.insert(to_string(member->node->device));
      }
    }
    rows.push_back({indent + abridged(module.label, longest_label), concat(module.members.size()), concat(folded),
                    devices.empty() ? "-" : join({devices.begin(), devices.end()}, " "),
                    module.ms() > 0 ? describe_time(module.ms()) : "-",
                    module.children.empty() ? describe_kernels(module) : ""});
    add_rows(module, indent + "  ", rows);
  }
}

}  // namespace

std::string module_table(const PlanSummary& plan) {
  // A fused group goes by the name of its product or convolution, if it has one.
  std::map<std::string_view, std::string_view> heavy_ops;
  for (const PlanSummary::Node& node : plan.nodes) {
    if (node.op == "MatMul" || node.op == "Gemm" || node.op.starts_with("Conv"))
      heavy_ops.emplace(node.fused_into, node.op);
  }
  std::vector<Member> members;
  for (const PlanSummary::Node& node : plan.nodes) {
    Member& member =
        members.emplace_back(&node, parts_of_module(node.module), !node.kernel.empty() && node.fused_into.empty());
    const std::string_view op = heavy_ops.contains(node.name) ? heavy_ops.at(node.name) : node.op;
    member.path.push_back(member.launches || node.stage >= plan.planned_stage_count ? op : "");
  }
  Module root;
  for (const Member& member : members) root.members.push_back(&member);
  open_dearest(root);
  std::vector<std::vector<std::string>> rows{{"module", "nodes", "folded", "device", "predicted", "kernels"}};
  add_rows(root, "", rows);
  return format_table(rows);
}

}  // namespace tandem
