#include "planner/placement/cut_points.h"

#include <algorithm>
#include <numeric>

namespace tandem {
namespace {

constexpr std::size_t neighbours = 4;  // On each side of a cut: about the kernels of one block of a network.

// Counts, for each node, the ranges that have it and the node before it.
class Crossings {
 public:
  explicit Crossings(std::size_t nodes) : changes_(nodes + 1) {}

  void add(int first, int last) {
    ++changes_[first + 1];
    --changes_[last + 1];
  }

  std::vector<int> counts() && {
    std::partial_sum(changes_.begin(), changes_.end(), changes_.begin());
    return std::move(changes_);
  }

 private:
  std::vector<int> changes_;
};

std::vector<int> crossing_values(const Graph& graph, const std::vector<bool>& folded) {
  const std::vector<int> producers = graph.producers();
  std::vector<int> last_readers = producers;
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    for (const ValueId input : graph.nodes[node].inputs) {
      if (input != no_value && !folded[node]) last_readers[input] = node;
    }
  }
  Crossings values(graph.nodes.size());
  for (std::size_t value = 0; value < producers.size(); ++value) {
    if (producers[value] != no_node && !folded[producers[value]]) values.add(producers[value], last_readers[value]);
  }
  return std::move(values).counts();
}

}  // namespace

std::vector<std::size_t> cut_points(const Graph& graph, const Plan& fused) {
  const std::vector<bool> folded = graph.foldable_nodes(true);
  Crossings groups(graph.nodes.size());
  std::vector<bool> computes(graph.nodes.size());
  for (const PlannedKernel& kernel : fused.kernels) {
    std::vector<int> members = kernel.nodes;
    std::erase_if(members, [&](int node) { return folded[node]; });
    if (members.empty()) continue;
    const auto [first, last] = std::ranges::minmax(members);
    groups.add(first, last);
    computes[first] = true;
  }
  const std::vector<int> broken_kernels = std::move(groups).counts();
  const std::vector<int> widths = crossing_values(graph, folded);

  // A cut lies just before a kernel, so that no two differ only by nodes that need none.
  std::vector<std::size_t> cuts;
  for (std::size_t node = 0; node < graph.nodes.size(); ++node) {
    if (computes[node] && broken_kernels[node] == 0) cuts.push_back(node);
  }
  if (!cuts.empty()) cuts.erase(cuts.begin());
  if (cuts.size() <= 2 * neighbours) return cuts;

  std::vector<std::size_t> narrow;
  for (std::size_t index = 0; index < cuts.size(); ++index) {
    const auto first = cuts.begin() + static_cast<std::ptrdiff_t>(index - std::min(index, neighbours));
    const auto last = cuts.begin() + static_cast<std::ptrdiff_t>(std::min(cuts.size(), index + neighbours + 1));
    const auto is_narrower = [&](std::size_t cut) { return widths[cut] < widths[cuts[index]]; };
    if (std::none_of(first, last, is_narrower)) narrow.push_back(cuts[index]);
  }
  return narrow;
}

}  // namespace tandem
