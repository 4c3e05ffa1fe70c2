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

}  // namespace

Order sort_by_dependencies(const Dependencies& dependencies) {
  const auto count = static_cast<int>(dependencies.size());
  std::vector<std::vector<int>> followers(count);
  std::vector<int> waiting_for(count);
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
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

}  // namespace tandem
