#include "runtime/execute/session_resources.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace tandem {
namespace {

// An arena grows by at least a sixteenth, so it is never much larger than the largest shape needs.
constexpr std::size_t growth_divisor = 16;

std::size_t bytes_needed(const LoadedPlan& plan, const Arena& arena) {
  return arena.bytes + (arena.device.is_host() ? plan.plan->fault_count() * sizeof(std::uint32_t) : 0);
}

}  // namespace

Memory allocate_pages(Device& device, std::size_t bytes) {
  constexpr std::size_t least_returned_bytes = 64 << 10;
  Memory memory = device.allocate(bytes);
  if (!device.target().id().is_host() || bytes < least_returned_bytes) return memory;
  return {memory.get(),
          [memory, bytes](std::byte* pages) { madvise(pages, bytes - bytes % getpagesize(), MADV_DONTNEED); }};
}

bool SessionResources::has_room_for(const LoadedPlan& plan, const Arena& arena) const {
  const auto held = arenas_.find(arena.device);
  return held != arenas_.end() && held->second.bytes >= bytes_needed(plan, arena);
}

bool SessionResources::has_room_for(const LoadedPlan& plan) const {
  return std::ranges::all_of(plan.sizes().arenas, [&](const Arena& arena) { return has_room_for(plan, arena); });
}

// Under a budget it takes at most half of what is left, since other Sessions and later stages need room too.
std::size_t SessionResources::spare_bytes(const LoadedPlan& plan, const Arena& arena) const {
  const std::size_t held = arena_bytes(arena.device);
  const std::size_t needed = bytes_needed(plan, arena);
  const std::size_t spare = std::max(needed, held + held / growth_divisor) - needed;
  const DeviceBytes& budgets = program_.compiler().budgets();
  if (!budgets.contains(arena.device)) return spare;
  const std::size_t taken = program_.counted_device(arena.device)->used() - held + needed +
                            bytes_on(plan.sizes().carried_bytes, arena.device) +
                            (arena.device.is_host() ? plan.sizes().output_bytes : 0);
  return std::min(spare, (std::max(budgets.at(arena.device), taken) - taken) / 2);
}

void SessionResources::make_room_for(const LoadedPlan& plan) {
  for (const Arena& arena : plan.sizes().arenas) {
    if (has_room_for(plan, arena)) continue;
    const std::size_t spare = spare_bytes(plan, arena);
    arenas_.erase(arena.device);
    located([&] { return concat(program_.compiler().graph().source, ", the arena on ", arena.device); },
            [&] {
              const std::size_t bytes = bytes_needed(plan, arena) + spare;
              Allocation allocation{allocate_pages(program_.device(arena.device), bytes), bytes, {}};
              for (const Arena& other : plan.sizes().arenas) {
                if (!arena.device.is_host() || other.device.is_host() || bytes == 0) continue;
                allocation.page_locks.push_back(program_.device(other.device).page_lock(allocation.memory, bytes));
              }
              arenas_.emplace(arena.device, std::move(allocation));
            });
  }
}

std::size_t SessionResources::arena_bytes(DeviceId device) const {
  const auto held = arenas_.find(device);
  return held == arenas_.end() ? 0 : held->second.bytes;
}

DeviceBytes SessionResources::arena_bytes() const {
  DeviceBytes bytes;
  for (const auto& [device, arena] : arenas_) bytes[device] = arena.bytes;
  return bytes;
}

DeviceBytes SessionResources::take_refused_workspaces() {
  const std::scoped_lock lock(workspace_mutex_);
  return std::exchange(refused_workspaces_, {});
}

Memory SessionResources::allocate_workspace(DeviceId device, std::size_t bytes) {
  const std::scoped_lock lock(workspace_mutex_);
  CountedDevice& workspaces =
      workspaces_.try_emplace(device, program_.counted_device(device), std::nullopt).first->second;
  try {
    return workspaces.allocate(bytes);
  } catch (const Error&) {
    refused_workspaces_[device] = std::max(refused_workspaces_[device], workspaces.used() + bytes);
    throw;
  }
}

std::span<std::uint32_t> SessionResources::fault_flags(const LoadedPlan& plan) const {
  return {reinterpret_cast<std::uint32_t*>(arena(host_device) + plan.sizes().arenas.front().bytes),
          plan.plan->fault_count()};
}

Queue& SessionResources::queue(QueueId id) {
  if (queues_.contains(id)) return *queues_.at(id);
  const auto allocator = [&](DeviceId device) {
    return [this, device](std::size_t bytes) { return allocate_workspace(device, bytes); };
  };
  Queue& made = *queues_.emplace(id, program_.device(id.device).make_queue()).first->second;
  made.allocators = {allocator(id.device), allocator(host_device)};
  return made;
}

void SessionResources::drain_all() noexcept {
  for (const auto& [id, queue] : queues_) {
    try {
      queue->drain();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the failure that ended the run is the one to report.
    }
  }
}

}  // namespace tandem
