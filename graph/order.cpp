#include "graph/order.h"

#include <algorithm>
#include <functional>
#include <queue>

namespace tandem {
namespace {

// Every item that still waits has a dependency that does too, so following them must close a loop.
std::vector<int> find_cycle(const Dependencies& dependencies, const std::vector<int>& waiting_for) {
  const auto waits = [&](int item) { return waiting_for[item] > 0; };
  std::vector<bool> seen(dependencies.size());
  std::vector<int> path;
  int item = 0;
  while (!waits(item)) ++item;
  while (!seen[item]) {
    seen[item] = true;
    path.push_back(item);
    item = *std::ranges::find_if(dependencies[item], waits);
  }
  return {std::ranges::find(path, item), path.end()};
}

// Of the items that are ready, the one with the least rank goes next.
Order sort_by_rank(const Dependencies& dependencies, const std::function<int(int)>& rank) {
  const auto count = static_cast<int>(dependencies.size());
  std::vector<std::vector<int>> followers(count);
  std::vector<int> waiting_for(count);
  const auto later = [&](int a, int b) { return rank(a) > rank(b); };
  std::priority_queue<int, std::vector<int>, decltype(later)> ready(later);
  for (int item = 0; item < count; ++item) {
    for (const int earlier : dependencies[item]) followers[earlier].push_back(item);
    waiting_for[item] = static_cast<int>(dependencies[item].size());
    if (waiting_for[item] == 0) ready.push(item);
  }
  Order order;
  while (!ready.empty()) {
    order.items.push_back(ready.top());
    ready.pop();
    for (const int follower : followers[order.items.back()]) {
      if (--waiting_for[follower] == 0) ready.push(follower);
    }
  }
  if (order.items.size() < dependencies.size()) order.cycle = find_cycle(dependencies, waiting_for);
  return order;
}

// All other items go as early as they can, so only the group's own dependencies hold a member back.
std::vector<int> turns_of(const Dependencies& dependencies, const std::vector<int>& group) {
  const auto is_member = [&](int item) { return std::ranges::binary_search(group, item); };
  std::vector<int> turns = sort_by_rank(dependencies, [&](int item) { return is_member(item) ? item : -1; }).items;
  std::erase_if(turns, std::not_fn(is_member));
  return turns;
}

}  // namespace

Order sort_by_dependencies(const Dependencies& dependencies) { return sort_by_rank(dependencies, std::identity()); }

Order sort_with_turns(Dependencies dependencies, const std::vector<std::vector<int>>& groups) {
  Order plain = sort_by_dependencies(dependencies);
  if (!plain.cycle.empty()) return plain;
  std::vector<int> position(plain.items.size());
  for (std::size_t index = 0; index < position.size(); ++index) position[plain.items[index]] = static_cast<int>(index);

  std::vector<std::vector<int>> all_turns;
  for (const std::vector<int>& group : groups) {
    const bool in_order = std::ranges::is_sorted(group, {}, [&](int item) { return position[item]; });
    all_turns.push_back(in_order ? group : turns_of(dependencies, group));
  }
  for (const std::vector<int>& turns : all_turns) {
    for (std::size_t index = 1; index < turns.size(); ++index) dependencies[turns[index]].push_back(turns[index - 1]);
  }
  Order order = sort_by_dependencies(dependencies);
  return order.cycle.empty() ? order : plain;
}

}  // namespace tandem
