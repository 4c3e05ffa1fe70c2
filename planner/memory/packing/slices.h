// The packers' form of the problem: lifetimes as intervals ("spans") over numbered moments ("slices").
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "planner/memory/packing/pack.h"

namespace tandem::packing {

// Sizes and offsets, in multiples of Slices::unit_bytes.
using Units = std::int64_t;
using Offsets = std::vector<Units>;

struct Span {
  int first = 0;  // Slices, both ends included.
  int last = 0;
  Units size = 0;
  int block = 0;

  int length() const { return last - first + 1; }
  friend auto operator<=>(const Span&, const Span&) = default;
};

// Lifetimes on one line of time, with a slice for each greatest set of blocks that live together. Blocks with no slice
// in common may share bytes. On one queue the converse holds too; on several, a span may be longer than its block
// needs.
struct Slices {
  std::vector<Span> spans;   // Sorted. Empty blocks have none.
  std::vector<Units> loads;  // For each slice, the sum of its spans.
  std::size_t unit_bytes = 1;

  Units peak() const { return loads.empty() ? 0 : std::ranges::max(loads); }
};

Slices slice(const std::vector<Block>& blocks);

// The indices below `count` by rising key, then in their own order.
std::vector<int> sorted_by(std::size_t count, const auto& key) {
  std::vector<std::pair<decltype(key(0)), int>> keyed;
  keyed.reserve(count);
  for (int index = 0; index < static_cast<int>(count); ++index) keyed.emplace_back(key(index), index);
  std::ranges::sort(keyed);
  std::vector<int> order(count);
  std::ranges::transform(keyed, order.begin(), [](const auto& entry) { return entry.second; });
  return order;
}

// Which spans choose first. None of these is best on all problems.
enum class Preference { longest, greatest_area, largest };
inline constexpr std::array preferences{Preference::longest, Preference::greatest_area, Preference::largest};

inline double merit(const Span& span, Preference preference) {
  const auto size = static_cast<double>(span.size);
  if (preference == Preference::largest) return size;
  return preference == Preference::longest ? span.length() : size * span.length();
}

}  // namespace tandem::packing
