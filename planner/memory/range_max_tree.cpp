#include "planner/memory/range_max_tree.h"

#include <algorithm>
#include <limits>

namespace tandem {

RangeMaxTree::RangeMaxTree(const std::vector<std::int64_t>& values)
    : count_(static_cast<int>(values.size())), nodes_(4 * values.size()) {
  for (int index = 0; index < count_; ++index) raise(index, index + 1, values[index]);
}

void RangeMaxTree::raise(Part part, int begin, int end, std::int64_t amount) {
  if (std::max(begin, part.begin) >= std::min(end, part.end)) return;
  Node& node = nodes_[part.node];
  if (begin <= part.begin && part.end <= end) {
    node = {node.raised + amount, node.highest + amount};
    return;
  }
  raise(part.left(), begin, end, amount);
  raise(part.right(), begin, end, amount);
  node.highest = node.raised + std::max(nodes_[part.left().node].highest, nodes_[part.right().node].highest);
}

std::int64_t RangeMaxTree::highest(Part part, int begin, int end) const {
  if (std::max(begin, part.begin) >= std::min(end, part.end)) return std::numeric_limits<std::int64_t>::min() / 2;
  const Node& node = nodes_[part.node];
  if (begin <= part.begin && part.end <= end) return node.highest;
  return node.raised + std::max(highest(part.left(), begin, end), highest(part.right(), begin, end));
}

}  // namespace tandem
