#include "base/order.h"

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

// Finds the order of the members of a group.
class TurnFinder {
 public:
  TurnFinder(const Dependencies& dependencies, const std::vector<int>& order)
      : dependencies_(dependencies), order_(order), positions_(order.size()), work_before_{0} {
    for (int position = 0; position < std::ssize(order); ++position) {
      positions_[order[position]] = position;
      work_before_.push_back(work_before_.back() + 1 + dependencies[order[position]].size());
    }
    work_left_ = free_work + most_passes * work_before_.back();
  }

  std::vector<int> turns_of(const std::vector<int>& group) {
    std::vector<int> in_order = group;
    std::ranges::sort(in_order, {}, [&](int item) { return positions_[item]; });
    if (in_order == group) return group;
    const int first = positions_[in_order.front()];
    const int end = positions_[in_order.back()] + 1;
    const std::size_t work = work_before_[end] - work_before_[first];
    if (work > work_left_) return in_order;
    work_left_ -= work;
    return turns_within(group, first, end);
  }

 private:
  // Many groups that each span most of the order would take quadratic time. Once the work is spent, groups take their
  // places as they come in the order, which also keeps every dependency.
  static constexpr std::size_t free_work = std::size_t{1} << 23;
  static constexpr std::size_t most_passes = 16;

  // Only items that lie between the members can join them. These go as early as they can, so that only the group's own
  // dependencies hold a member back.
  std::vector<int> turns_within(const std::vector<int>& group, int first, int end) const {
    Dependencies between(end - first);
    for (int position = first; position < end; ++position) {
      for (const int earlier : dependencies_[order_[position]]) {
        if (positions_[earlier] >= first) between[position - first].push_back(positions_[earlier] - first);
      }
    }
    std::vector<int> members(between.size(), -1);
    for (const int item : group) members[positions_[item] - first] = item;
    std::vector<int> sequence;
    for (const int index : sort_by_rank(between, [&](int item) { return members[item]; }).items) {
      if (members[index] >= 0) sequence.push_back(members[index]);
    }
    return sequence;
  }

  const Dependencies& dependencies_;
  const std::vector<int>& order_;
  std::vector<int> positions_;
  std::vector<std::size_t> work_before_;  // For each position: the items before it, and their dependencies.
  std::size_t work_left_ = 0;
};

}  // namespace

Order sort_by_dependencies(const Dependencies& dependencies) { return sort_by_rank(dependencies, std::identity()); }

Order sort_with_ordered_groups(Dependencies dependencies, const std::vector<std::vector<int>>& groups) {
  Order plain = sort_by_dependencies(dependencies);
  if (!plain.cycle.empty() || groups.empty()) return plain;
  TurnFinder finder(dependencies, plain.items);
  std::vector<std::vector<int>> sequences;
  for (const std::vector<int>& group : groups) sequences.push_back(finder.turns_of(group));
  for (const std::vector<int>& sequence : sequences) {
    for (std::size_t index = 1; index < sequence.size(); ++index)
      dependencies[sequence[index]].push_back(sequence[index - 1]);
  }
  Order order = sort_by_dependencies(dependencies);
  return order.cycle.empty() ? order : plain;
}

}  // namespace tandem
