// The state of the exact packing search: the blocks placed so far, and bounds for the rest.
#pragma once

#include <limits>
#include <optional>
#include <span>

#include "planner/memory/packing/slices.h"

namespace tandem::packing {

// A lower bound on an offset, doubled. An odd level 2n + 1 means "above n": the search has ruled out n itself.
using Level = std::int64_t;

// Spans are placed from the bottom up, under a ceiling. For each span that still waits, it keeps the lowest offset
// left. Every change can be undone, for backtracking.
class PartialPacking {
 public:
  static constexpr Level done = std::numeric_limits<Level>::max();

  // Takes the work that it does from `effort`.
  PartialPacking(const Slices& slices, Units ceiling, std::int64_t& effort);

  // The lowest level left for a span, or for any span of a slice; `done` once they are placed.
  Level level_of(int span) const { return levels_[span]; }
  Level floor_of(int slice) const { return floors_[slice]; }
  // Whether a waiting span joins the slice to the next. Where none does, the two sides are separate problems.
  bool joins_next(int slice) const { return joins_[slice] > 0; }
  // Whether the slice's waiting spans fit between `level` and the ceiling.
  bool fits(int slice, Level level) const { return (level + 1) / 2 + loads_[slice] <= ceiling_; }

  std::span<const int> spans_in(int slice) const { return spans_in_[slice]; }
  // The spans that start in the slice are those from this one up to the next slice's.
  int first_starting_in(int slice) const { return first_starting_[slice]; }
  const Offsets& offsets() const { return offsets_; }

  // Puts a span at its level, or keeps the waiting spans of some slices from going below `level`. Each returns a slice
  // that then overflows, if there is one.
  std::optional<int> place(int span);
  std::optional<int> raise(int first, int last, Level level);

  std::size_t mark() const { return trail_.size(); }
  void undo_to(std::size_t mark);

 private:
  void set(std::int64_t& variable, std::int64_t value);

  const std::vector<Span>& spans_;
  Units ceiling_;
  std::int64_t& effort_;
  std::vector<std::vector<int>> spans_in_;  // Shortest first, as those are likeliest to lie on the floor.
  std::vector<int> first_starting_;
  std::vector<Level> levels_;
  std::vector<Level> floors_;
  std::vector<Units> loads_;
  std::vector<std::int64_t> joins_;
  Offsets offsets_;
  std::vector<std::pair<std::int64_t*, std::int64_t>> trail_;  // Variables, and the values that they had.
};

}  // namespace tandem::packing
