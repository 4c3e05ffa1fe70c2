// Kernel launches and copies with their buffers and dependencies, before they have an order or addresses.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "planner/plan.h"

namespace tandem {

// The most that all buffers may add up to, so that no sum of sizes or offsets overflows.
inline constexpr std::size_t most_total_bytes = std::size_t{1} << 60;

// Bytes that are written once, by one task, or are there before the run.
struct Buffer {
  DeviceId device;
  std::size_t bytes = 0;
  Space space = Space::arena;
  int index = 0;  // As in ByteRange, outside the arena.
  std::optional<std::int64_t> storage_id = {};
  bool stays_in_arena = false;       // A copy or a kernel cannot take the caller's memory in its place.
  Variable extent = no_variable;     // Of all of it.
  bool is_state = false;             // As in Binding.
  bool is_shared_workspace = false;  // All of these are equally large, and lie in one place.

  // The bytes that it takes in an arena.
  std::size_t footprint() const { return (bytes + buffer_alignment - 1) / buffer_alignment * buffer_alignment; }
};

// A ByteRange within a buffer that has no address yet.
struct Use {
  int buffer = 0;
  std::size_t offset = 0;
  std::size_t bytes = 0;
  std::size_t first_element = 0;
  bool may_overwrite = false;
  Variable extent = no_variable;
};

// A launch or a copy that has no place in the schedule yet.
struct Task {
  // The kind of a task that does nothing but wait for some, and be waited for by others.
  static constexpr Step::Kind barrier = Step::Kind::record;

  Step::Kind kind = Step::Kind::launch;
  QueueId queue;
  int index = 0;  // As in Step.
  std::vector<Use> reads = {};
  std::vector<Use> writes = {};
  std::optional<Use> workspace = {};
  std::vector<int> after = {};  // Earlier tasks that must end first.

  // Whether the first write may take the place of a buffer that the task reads.
  bool may_overwrite(int buffer) const {
    const auto is_it = [&](const Use& read) { return read.buffer == buffer; };
    return std::ranges::any_of(reads, is_it) &&
           std::ranges::all_of(reads, [&](const Use& read) { return !is_it(read) || read.may_overwrite; });
  }

  void for_each_use(const auto& visit) const {
    for (const Use& read : reads) visit(read);
    for (const Use& write : writes) visit(write);
    if (workspace) visit(*workspace);
  }
};

struct TaskGraph {
  std::vector<Buffer> buffers;
  std::vector<Task> tasks;  // In an order in which they could run one by one.

  // For each buffer, the tasks that touch it, in order.
  std::vector<std::vector<int>> users() const;

  // Throws unless all buffers, and all their uses, add up to most_total_bytes or less. Then no sum of sizes or offsets
  // in a later pass can overflow.
  void require_countable() const;
};

}  // namespace tandem
