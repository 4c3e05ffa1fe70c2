#include "planner/memory/packing/gaps.h"

#include <limits>

namespace tandem::packing {
namespace {

constexpr Units no_offset = std::numeric_limits<Units>::max();
constexpr std::int64_t effort_per_conflict = 10;
constexpr std::int64_t fewest_passes = 12;
constexpr std::int64_t free_pairs_per_span = 16;  // So few keep a pass linear.

// `taken` holds the beginnings and ends of what is in the way.
Units find_gap(std::vector<std::pair<Units, Units>>& taken, Units size, Fit fit) {
  std::ranges::sort(taken);
  Units floor = 0;
  Units best_offset = no_offset;
  Units best_gap = no_offset;
  for (const auto& [begin, end] : taken) {
    if (begin >= floor + size && begin - floor < best_gap) {
      if (fit != Fit::tightest) return floor;
      best_offset = floor;
      best_gap = begin - floor;
    }
    floor = std::max(floor, end);
  }
  return std::min(best_offset, floor);
}

}  // namespace

std::optional<Conflicts> find_conflicts(const std::vector<Block>& blocks, const Slices& slices, std::int64_t effort) {
  const std::vector<Span>& spans = slices.spans;
  const auto end_of_overlaps = [&](int span) {
    return static_cast<int>(std::ranges::upper_bound(spans, spans[span].last, {}, &Span::first) - spans.begin());
  };
  const auto count = static_cast<int>(spans.size());
  std::int64_t pairs = 0;
  for (int span = 0; span < count; ++span) pairs += end_of_overlaps(span) - span - 1;
  if (pairs > free_pairs_per_span * count && 2 * pairs * effort_per_conflict * fewest_passes > effort)
    return std::nullopt;

  Conflicts conflicts(spans.size());
  for (int span = 0; span < count; ++span) {
    const Block& block = blocks[spans[span].block];
    for (int other = span + 1, end = end_of_overlaps(span); other < end; ++other) {
      const Block& other_block = blocks[spans[other].block];
      if (not_after(block.end, other_block.start) || not_after(other_block.end, block.start)) continue;
      conflicts[span].push_back(other);
      conflicts[other].push_back(span);
    }
  }
  return conflicts;
}

Offsets fill_gaps(const Slices& slices, const Conflicts& conflicts, const std::vector<int>& order, Fit fit,
                  std::int64_t& effort) {
  Offsets offsets(order.size(), no_offset);
  std::vector<std::pair<Units, Units>> taken;
  const Units peak = slices.peak();
  for (const int span : order) {
    const Units size = slices.spans[span].size;
    taken.clear();
    for (const int other : conflicts[span]) {
      if (offsets[other] != no_offset) taken.emplace_back(offsets[other], offsets[other] + slices.spans[other].size);
    }
    offsets[span] = find_gap(taken, size, fit);
    const auto is_clear_of_top = [&](const auto& other) { return other.second <= peak - size; };
    if (fit == Fit::outermost && offsets[span] > 0 && std::ranges::all_of(taken, is_clear_of_top)) {
      offsets[span] = peak - size;
    }
    effort -= effort_per_conflict * (std::ssize(conflicts[span]) + 1);
  }
  return offsets;
}

}  // namespace tandem::packing
