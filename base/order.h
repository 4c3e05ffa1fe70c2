// Topological sorting, which also finds a cycle.
#pragma once

#include <vector>

namespace tandem {

// For each item, the items that must come before it.
using Dependencies = std::vector<std::vector<int>>;

struct Order {
  std::vector<int> items;  // Each after its dependencies, ties by number. Incomplete if there is a cycle.
  std::vector<int> cycle;  // Empty, or items that each depend on the next, and the last on the first.
};

Order sort_by_dependencies(const Dependencies& dependencies);

// The same, but the items of each sorted group come in order of number wherever they do not depend on each other. If
// that cannot hold for all groups at once, the groups are ignored. To keep the time near linear, very many long groups
// keep the plain order.
Order sort_with_ordered_groups(Dependencies dependencies, const std::vector<std::vector<int>>& groups);

}  // namespace tandem
