#include "planner/memory/memory.h"

#include <map>

#include "planner/memory/packing/pack.h"

namespace tandem {
namespace {

constexpr int no_block = -1;

// Gathers the buffers of one device's arena into blocks.
class BlockFinder {
 public:
  BlockFinder(const TaskGraph& graph, const Schedule& schedule, const std::vector<std::vector<int>>& users,
              DeviceId device)
      : graph_(graph), schedule_(schedule), users_(users), block_of_buffer_(users.size(), no_block) {
    for (const int index : schedule.order) {
      const Task& task = graph.tasks[index];
      for (const Use& write : task.writes) {
        const Buffer& buffer = graph.buffers[write.buffer];
        if (buffer.space != Space::arena || buffer.device != device) continue;
        if (block_of_buffer_[write.buffer] == no_block) add(write.buffer, block_for(index, write));
        // The writers of a buffer's parts need not wait for each other.
        rewind_to(blocks_[block_of_buffer_[write.buffer]].start, schedule.tasks[index].start);
      }
      if (task.workspace && task.queue.device == device) add(task.workspace->buffer, workspace_for(index));
    }
  }

  const std::vector<Block>& blocks() const { return blocks_; }
  const std::vector<int>& block_of_buffer() const { return block_of_buffer_; }

 private:
  int block_for(int writer, const Use& write) {
    if (const auto storage_id = graph_.buffers[write.buffer].storage_id) {
      const auto [entry, is_new] = block_of_pool_.try_emplace(*storage_id);
      if (is_new) entry->second = new_block(writer);
      return entry->second;
    }
    const Task& task = graph_.tasks[writer];
    if (&write == task.writes.data() && write.bytes == graph_.buffers[write.buffer].bytes) {
      for (const Use& read : task.reads) {
        if (read.may_overwrite && is_spent(read.buffer, writer)) return block_of_buffer_[read.buffer];
      }
    }
    return new_block(writer);
  }

  int workspace_for(int task) {
    if (!graph_.buffers[graph_.tasks[task].workspace->buffer].is_shared_workspace) return new_block(task);
    if (shared_workspace_ == no_block) shared_workspace_ = new_block(task);
    return shared_workspace_;
  }

  // Whether every other user of the buffer is sure to have ended when `task` starts.
  bool is_spent(int buffer, int task) const {
    if (graph_.buffers[buffer].space != Space::arena || graph_.buffers[buffer].storage_id) return false;
    VectorClock task_end = schedule_.tasks[task].start;
    ++task_end[schedule_.tasks[task].queue];
    return not_after(blocks_.at(block_of_buffer_[buffer]).end, task_end) && graph_.tasks[task].may_overwrite(buffer);
  }

  int new_block(int writer) {
    const ScheduledTask& task = schedule_.tasks[writer];
    blocks_.push_back({.start = task.start, .end = VectorClock(task.start.size()), .first_step = task.position});
    return static_cast<int>(blocks_.size()) - 1;
  }

  void add(int buffer, int index) {
    block_of_buffer_[buffer] = index;
    Block& block = blocks_[index];
    block.bytes = std::max(block.bytes, graph_.buffers[buffer].footprint());
    for (const int user : users_[buffer]) {
      const ScheduledTask& task = schedule_.tasks[user];
      block.end[task.queue] = std::max(block.end[task.queue], task.start[task.queue] + 1);
      block.last_step = std::max(block.last_step, task.position);
    }
  }

  const TaskGraph& graph_;
  const Schedule& schedule_;
  const std::vector<std::vector<int>>& users_;
  std::vector<Block> blocks_;
  std::vector<int> block_of_buffer_;
  std::map<std::int64_t, int> block_of_pool_;
  int shared_workspace_ = no_block;
};

}  // namespace

MemoryPlan plan_memory(const TaskGraph& graph, const Schedule& schedule, const std::vector<DeviceId>& devices) {
  MemoryPlan memory;
  for (const Buffer& buffer : graph.buffers) {
    memory.buffers.push_back({.space = buffer.space,
                              .index = buffer.index,
                              .bytes = buffer.bytes,
                              .content = static_cast<int>(memory.buffers.size())});
  }
  const std::vector<std::vector<int>> users = graph.users();
  for (const DeviceId device : devices) {
    const BlockFinder finder(graph, schedule, users, device);
    const Packing packing = pack(finder.blocks());
    for (std::size_t buffer = 0; buffer < graph.buffers.size(); ++buffer) {
      const int block = finder.block_of_buffer()[buffer];
      if (block == no_block) continue;
      memory.buffers[buffer].index = static_cast<int>(memory.arenas.size());
      memory.buffers[buffer].offset = packing.offsets[block];
    }
    memory.arenas.push_back({device, packing.bytes, packing.lower_bound_bytes});
  }
  return memory;
}

}  // namespace tandem
