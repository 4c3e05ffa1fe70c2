#include "planner/memory/packing/slices.h"

#include <numeric>

namespace tandem::packing {
namespace {

// Lines the spans up as `queue` sees their blocks start. Each lasts until its block has ended for all that start later,
// which is safe in any order.
void line_up(const std::vector<Block>& blocks, std::size_t queue, std::vector<Span>& spans) {
  std::ranges::sort(spans, {}, [&](const Span& span) {
    return std::array{blocks[span.block].start[queue], blocks[span.block].first_step, span.block};
  });
  std::vector<VectorClock> earliest_start(spans.size());
  for (std::size_t i = spans.size(); i-- > 0;) {
    earliest_start[i] = blocks[spans[i].block].start;
    if (i + 1 < spans.size()) rewind_to(earliest_start[i], earliest_start[i + 1]);
  }
  for (int i = 0; i < static_cast<int>(spans.size()); ++i) {
    const auto may_be_alive = [&](const VectorClock& start) { return !not_after(blocks[spans[i].block].end, start); };
    const auto over = std::partition_point(earliest_start.begin() + i + 1, earliest_start.end(), may_be_alive);
    spans[i].first = i;
    spans[i].last = static_cast<int>(over - earliest_start.begin()) - 1;
  }
}

// Joins the moments between which no span ends, and returns the load of each slice that remains.
std::vector<Units> join_moments(std::vector<Span>& spans) {
  std::vector<int> slice_of(spans.size() + 1);
  for (const Span& span : spans) slice_of[span.last + 1] = 1;
  std::partial_sum(slice_of.begin(), slice_of.end(), slice_of.begin());
  std::vector<Units> loads(slice_of.back() + 1);
  for (Span& span : spans) {
    span.first = slice_of[span.first];
    span.last = slice_of[span.last];
    loads[span.first] += span.size;
    loads[span.last + 1] -= span.size;
  }
  loads.pop_back();
  std::partial_sum(loads.begin(), loads.end(), loads.begin());
  return loads;
}

}  // namespace

Slices slice(const std::vector<Block>& blocks) {
  std::size_t unit_bytes = 0;
  for (const Block& block : blocks) unit_bytes = std::gcd(unit_bytes, block.bytes);
  if (unit_bytes == 0) return {};

  std::vector<Span> spans;
  for (int index = 0; index < static_cast<int>(blocks.size()); ++index) {
    const auto size = static_cast<Units>(blocks[index].bytes / unit_bytes);
    if (size > 0) spans.push_back({.size = size, .block = index});
  }
  Slices best;
  for (std::size_t queue = 0; queue < blocks.front().start.size(); ++queue) {
    line_up(blocks, queue, spans);
    std::vector<Units> loads = join_moments(spans);
    if (queue == 0 || std::ranges::max(loads) < best.peak()) best = {spans, std::move(loads), unit_bytes};
  }
  std::ranges::sort(best.spans);
  return best;
}

}  // namespace tandem::packing
