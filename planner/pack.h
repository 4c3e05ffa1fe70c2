#pragma once

#include <cstddef>
#include <vector>

#include "planner/clock.h"

namespace tandem {

// Bytes that are needed for a while. A block may take another's place only if that one's end is not after its start.
struct Block {
  std::size_t bytes = 0;  // Already rounded up to the alignment.
  Clock start;
  Clock end;
  int first_step = 0;  // Its life with the steps taken in list order, both ends included.
  int last_step = 0;
};

struct Packing {
  std::vector<std::size_t> offsets;
  std::size_t bytes = 0;
  std::size_t lower_bound_bytes = 0;
};

// Gives each block an offset in one arena, as small as a bounded search finds. The result is reproducible.
Packing pack(const std::vector<Block>& blocks);

}  // namespace tandem
