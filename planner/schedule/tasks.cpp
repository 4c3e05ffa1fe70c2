#include "planner/schedule/tasks.h"

#include "base/text.h"

namespace tandem {

std::vector<std::vector<int>> TaskGraph::users() const {
  std::vector<std::vector<int>> users(buffers.size());
  for (int index = 0; index < std::ssize(tasks); ++index) {
    tasks[index].for_each_use([&](const Use& use) { users[use.buffer].push_back(index); });
  }
  return users;
}

void TaskGraph::require_countable() const {
  std::size_t room = most_total_bytes;
  const auto count = [&](const Buffer& buffer) {
    if (buffer.bytes > room) {
      throw Error({.code = ErrorCode::out_of_memory,
                   .cause = concat("the values on ", buffer.device, " are too large to address"),
                   .mend = "use smaller shapes"});
    }
    room -= buffer.footprint();
  };
  std::ranges::for_each(buffers, count);
  // A streamed weight may get a place in the arena for each reader.
  for (const Task& task : tasks) task.for_each_use([&](const Use& use) { count(buffers[use.buffer]); });
}

}  // namespace tandem
