// The arenas and queues that belong to one Session.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/execute/program.h"

namespace tandem {

// As Device::allocate. The host's pages go back to the system when they are freed, where malloc might keep them.
Memory allocate_pages(Device& device, std::size_t bytes);

// A Session's share of the devices: its queues, and one arena on each that is as large as its plans need.
class SessionResources {
 public:
  explicit SessionResources(const Program& program) : program_(program) {}

  const Program& program() const { return program_; }

  bool has_room_for(const LoadedPlan& plan) const;

  // Arenas that must grow are replaced, which ends every address in them. They grow by a share of their size at least,
  // as far as the budget allows, so that ever larger shapes replace them seldom.
  void make_room_for(const LoadedPlan& plan);

  void free_arenas() { arenas_.clear(); }

  DeviceBytes arena_bytes() const;
  std::size_t arena_bytes(DeviceId device) const;

  // For each device that has refused a workspace since this was last asked, what they all would have come to.
  DeviceBytes take_refused_workspaces();

  std::byte* arena(DeviceId device) const { return arenas_.at(device).memory.get(); }

  // One for each of the plan's kernels that has a fault. They follow the host's arena, so they are page-locked with it.
  std::span<std::uint32_t> fault_flags(const LoadedPlan& plan) const;

  Queue& queue(QueueId id);

  // Waits for all queues, whatever has failed.
  void drain_all() noexcept;

 private:
  struct Allocation {
    Memory memory;
    std::size_t bytes = 0;
    std::vector<std::shared_ptr<void>> page_locks;
  };

  bool has_room_for(const LoadedPlan& plan, const Arena& arena) const;
  std::size_t spare_bytes(const LoadedPlan& plan, const Arena& arena) const;
  Memory allocate_workspace(DeviceId device, std::size_t bytes);

  const Program& program_;
  std::map<DeviceId, Allocation> arenas_;
  std::mutex workspace_mutex_;  // Precompiled code asks from many threads.
  std::map<DeviceId, CountedDevice> workspaces_;
  DeviceBytes refused_workspaces_;
  std::map<QueueId, std::unique_ptr<Queue>> queues_;
};

}  // namespace tandem
