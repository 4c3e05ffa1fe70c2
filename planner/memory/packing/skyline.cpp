#include "planner/memory/packing/skyline.h"

#include <limits>
#include <map>
#include <optional>
#include <set>

namespace tandem::packing {
namespace {

constexpr std::int64_t effort_per_visit = 4;
constexpr std::int64_t effort_per_ledge = 200;

// The spans that have no offset yet: a k-d tree over their two ends, with each range's root in its middle.
class WaitingSpans {
 public:
  WaitingSpans(const std::vector<Span>& spans, const std::vector<int>& order) {
    for (const int span : order) {
      nodes_.push_back({.own = {spans[span].first, spans[span].last, static_cast<int>(nodes_.size())}});
    }
    build(0, count(), true);
  }

  // Removes the span that is first in the order among those within the slices, and returns its place in the order.
  std::optional<int> take_within(int first, int last, std::int64_t& effort) {
    Query query{.wanted = {first, last, taken}};
    find(0, count(), query);
    effort -= effort_per_visit * query.visits;
    if (query.wanted.rank == taken) return std::nullopt;
    remove(0, count(), query.node);
    return query.wanted.rank;
  }

 private:
  static constexpr int taken = std::numeric_limits<int>::max();

  struct Entry {
    int first = -1;
    int last = taken;
    int rank = taken;

    bool beats(const Entry& wanted) const { return rank < wanted.rank && first >= wanted.first && last <= wanted.last; }
    void merge(const Entry& other) {
      *this = {std::max(first, other.first), std::min(last, other.last), std::min(rank, other.rank)};
    }
  };
  struct Node {
    Entry own;
    Entry best = {};  // The most hopeful value of each field in the subtree.
  };
  struct Query {
    Entry wanted;
    int node = 0;
    int visits = 0;
  };

  int count() const { return static_cast<int>(nodes_.size()); }
  static int root_of(int begin, int end) { return (begin + end) / 2; }
  Entry best_of(int begin, int end) const { return begin < end ? nodes_[root_of(begin, end)].best : Entry{}; }

  void summarize(int begin, int end) {
    const int root = root_of(begin, end);
    nodes_[root].best = nodes_[root].own;
    nodes_[root].best.merge(best_of(begin, root));
    nodes_[root].best.merge(best_of(root + 1, end));
  }

  void build(int begin, int end, bool by_first) {
    if (begin == end) return;
    const int root = root_of(begin, end);
    const auto key = [&](const Node& node) {
      return std::pair(by_first ? node.own.first : node.own.last, node.own.rank);
    };
    std::ranges::nth_element(nodes_.begin() + begin, nodes_.begin() + root, nodes_.begin() + end, {}, key);
    build(begin, root, !by_first);
    build(root + 1, end, !by_first);
    summarize(begin, end);
  }

  void find(int begin, int end, Query& query) const {
    ++query.visits;
    if (!best_of(begin, end).beats(query.wanted)) return;
    const int root = root_of(begin, end);
    if (nodes_[root].own.beats(query.wanted)) {
      query.wanted.rank = nodes_[root].own.rank;
      query.node = root;
    }
    const bool left_first = best_of(begin, root).rank < best_of(root + 1, end).rank;
    if (left_first) find(begin, root, query);
    find(root + 1, end, query);
    if (!left_first) find(begin, root, query);
  }

  void remove(int begin, int end, int node) {
    const int root = root_of(begin, end);
    if (node == root) nodes_[root].own = {};
    if (node < root) remove(begin, root, node);
    if (node > root) remove(root + 1, end, node);
    summarize(begin, end);
  }

  std::vector<Node> nodes_;
};

// The top of all that is placed, as ledges: greatest runs of slices with one height.
class Skyline {
 public:
  struct Ledge {
    int first;
    int last;
    Units height;
    Units lower_neighbour;
  };

  explicit Skyline(int slice_count) : heights_{{-1, wall}, {slice_count, wall}} { add(0, 0); }

  Ledge lowest() const {
    const auto ledge = heights_.find(by_height_.begin()->second);
    const auto next = std::next(ledge);
    return {ledge->first, next->first - 1, ledge->second, std::min(std::prev(ledge)->second, next->second)};
  }

  // The slices are on one ledge.
  void raise(int first, int last, Units height) {
    const Units before = height_at(first - 1);
    const Units after = height_at(last + 1);
    erase(first);
    erase(last + 1);
    if (before != height) add(first, height);
    if (after != height) add(last + 1, after);
  }

 private:
  static constexpr Units wall = std::numeric_limits<Units>::max();

  Units height_at(int slice) const { return std::prev(heights_.upper_bound(slice))->second; }

  void add(int first, Units height) {
    heights_.emplace(first, height);
    by_height_.emplace(height, first);
  }

  void erase(int first) {
    if (const auto ledge = heights_.extract(first)) by_height_.erase({ledge.mapped(), first});
  }

  std::map<int, Units> heights_;  // By a ledge's first slice.
  std::set<std::pair<Units, int>> by_height_;
};

}  // namespace

Offsets fill_skyline(const Slices& slices, const std::vector<int>& order, std::int64_t& effort) {
  Offsets offsets(slices.spans.size());
  WaitingSpans waiting(slices.spans, order);
  Skyline skyline(static_cast<int>(slices.loads.size()));
  for (std::size_t placed = 0; placed < order.size(); effort -= effort_per_ledge) {
    const Skyline::Ledge ledge = skyline.lowest();
    if (const std::optional<int> rank = waiting.take_within(ledge.first, ledge.last, effort)) {
      const Span& span = slices.spans[order[*rank]];
      offsets[order[*rank]] = ledge.height;
      skyline.raise(span.first, span.last, ledge.height + span.size);
      ++placed;
    } else {
      skyline.raise(ledge.first, ledge.last, ledge.lower_neighbour);
    }
  }
  return offsets;
}

}  // namespace tandem::packing
