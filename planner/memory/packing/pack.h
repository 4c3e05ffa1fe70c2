// Offset assignment: packs blocks with lifetimes into one arena that is as small as can be found.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "planner/schedule/vector_clock.h"

namespace tandem {

// Bytes that are needed for a while. A block may take another's place only if that one's end is not after its start.
struct Block {
  std::size_t bytes = 0;  // Already rounded up to the alignment.
  VectorClock start;
  VectorClock end;
  int first_step = 0;  // Its life with the steps taken in list order, both ends included.
  int last_step = 0;
};

struct Packing {
  std::vector<std::size_t> offsets;
  std::size_t bytes = 0;
  std::size_t lower_bound_bytes = 0;
};

// Effort is counted in visits to blocks, of a nanosecond or two each, and never by the clock.
inline constexpr std::int64_t effort_at_load = 12'000'000;

// Gives each block an offset in one arena, as small as `effort` finds beyond a first, near-linear pass. The result is
// reproducible.
Packing pack(const std::vector<Block>& blocks, std::int64_t effort = effort_at_load);

}  // namespace tandem
