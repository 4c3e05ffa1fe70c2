// A segment tree: adds to a range of numbers, and finds the maximum of a range.
#pragma once

#include <cstdint>
#include <vector>

namespace tandem {

// A row of numbers, any range of which can be raised, or asked for its highest, in logarithmic time.
class RangeMaxTree {
 public:
  explicit RangeMaxTree(const std::vector<std::int64_t>& values);

  // Ranges leave out `end`. The highest of an empty one is below any value.
  void raise(int begin, int end, std::int64_t amount) { raise(whole(), begin, end, amount); }
  std::int64_t highest(int begin, int end) const { return highest(whole(), begin, end); }
  std::int64_t highest() const { return highest(0, count_); }

 private:
  // A node of a binary tree, and the range below it.
  struct Part {
    int node;
    int begin;
    int end;

    Part left() const { return {2 * node, begin, (begin + end) / 2}; }
    Part right() const { return {2 * node + 1, (begin + end) / 2, end}; }
  };

  struct Node {
    std::int64_t raised = 0;   // Added to all below it.
    std::int64_t highest = 0;  // Without what the nodes above it add.
  };

  Part whole() const { return {1, 0, count_}; }
  void raise(Part part, int begin, int end, std::int64_t amount);
  std::int64_t highest(Part part, int begin, int end) const;

  int count_;
  std::vector<Node> nodes_;
};

}  // namespace tandem
