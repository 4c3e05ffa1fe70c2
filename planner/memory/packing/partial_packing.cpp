#include "planner/memory/packing/partial_packing.h"

namespace tandem::packing {

PartialPacking::PartialPacking(const Slices& slices, Units ceiling, std::int64_t& effort)
    : spans_(slices.spans),
      ceiling_(ceiling),
      effort_(effort),
      spans_in_(slices.loads.size()),
      levels_(spans_.size()),
      floors_(slices.loads.size()),
      loads_(slices.loads),
      joins_(slices.loads.size()),
      offsets_(spans_.size()) {
  for (const int span : sorted_by(spans_.size(), [&](int index) { return spans_[index].length(); })) {
    for (int slice = spans_[span].first; slice <= spans_[span].last; ++slice) {
      spans_in_[slice].push_back(span);
      if (slice < spans_[span].last) ++joins_[slice];
    }
    effort_ -= spans_[span].length();
  }
  for (int slice = 0; slice <= static_cast<int>(loads_.size()); ++slice) {
    const auto first = std::ranges::lower_bound(spans_, slice, {}, &Span::first);
    first_starting_.push_back(static_cast<int>(first - spans_.begin()));
  }
}

std::optional<int> PartialPacking::place(int span) {
  const auto [first, last, size, block] = spans_[span];
  offsets_[span] = levels_[span] / 2;
  set(levels_[span], done);
  for (int slice = first; slice <= last; ++slice) {
    set(loads_[slice], loads_[slice] - size);
    if (slice < last) set(joins_[slice], joins_[slice] - 1);
  }
  return raise(first, last, 2 * (offsets_[span] + size));
}

std::optional<int> PartialPacking::raise(int first, int last, Level level) {
  int first_touched = first;
  int last_touched = last;
  const auto lift = [&](int span) {
    if (levels_[span] >= level) return;
    set(levels_[span], level);
    first_touched = std::min(first_touched, spans_[span].first);
    last_touched = std::max(last_touched, spans_[span].last);
  };
  for (const int span : spans_in_[first]) lift(span);
  for (int span = first_starting_[first + 1]; span < first_starting_[last + 1]; ++span) lift(span);
  effort_ -= std::ssize(spans_in_[first]) + first_starting_[last + 1] - first_starting_[first + 1];

  for (int slice = first_touched; slice <= last_touched; ++slice) {
    Level floor = done;
    std::size_t seen = 0;
    while (seen < spans_in_[slice].size() && floor > floors_[slice]) {
      floor = std::min(floor, levels_[spans_in_[slice][seen++]]);
    }
    effort_ -= static_cast<std::int64_t>(seen) + 1;
    if (floor == floors_[slice]) continue;
    set(floors_[slice], floor);
    if (floor != done && !fits(slice, floor)) return slice;
  }
  return std::nullopt;
}

void PartialPacking::undo_to(std::size_t mark) {
  for (; trail_.size() > mark; trail_.pop_back()) *trail_.back().first = trail_.back().second;
}

void PartialPacking::set(std::int64_t& variable, std::int64_t value) {
  trail_.emplace_back(&variable, variable);
  variable = value;
  effort_ -= 2;
}

}  // namespace tandem::packing
