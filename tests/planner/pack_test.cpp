#include "planner/pack.h"

#include <catch2/catch_test_macros.hpp>
#include <random>

#include "planner/schedule.h"

using namespace tandem;

namespace {

Block interval(std::size_t bytes, int first, int last) { return {bytes, {first}, {last + 1}, first, last}; }

bool share_bytes(const std::vector<Block>& blocks, const Packing& packing, std::size_t a, std::size_t b) {
  return packing.offsets[a] < packing.offsets[b] + blocks[b].bytes &&
         packing.offsets[b] < packing.offsets[a] + blocks[a].bytes;
}

TaskGraph random_tasks(std::mt19937& random, int count) {
  const std::vector<QueueId> queues{{host_device, QueueRole::compute},
                                    {{DeviceType::sim, 0}, QueueRole::compute},
                                    {{DeviceType::sim, 0}, QueueRole::upload}};
  TaskGraph graph;
  for (int index = 0; index < count; ++index) {
    Task task{.queue = queues[random() % queues.size()]};
    for (unsigned left = random() % 3; index > 0 && left > 0; --left) {
      task.after.push_back(static_cast<int>(random() % index));
    }
    graph.tasks.push_back(task);
  }
  return graph;
}

// ended_before[b][a]: by queue order, the calling thread and the waits alone.
std::vector<std::vector<bool>> reachability(const Schedule& timeline) {
  std::vector ended_before(timeline.tasks.size(), std::vector<bool>(timeline.tasks.size()));
  for (const int task : timeline.order) {
    const ScheduledTask& self = timeline.tasks[task];
    std::vector<int> direct = self.waits;
    for (int position = 0; position < self.position; ++position) {
      const int queue = timeline.tasks[timeline.order[position]].queue;
      if (queue == 0 || queue == self.queue) direct.push_back(timeline.order[position]);
    }
    for (const int earlier : direct) {
      ended_before[task][earlier] = true;
      for (std::size_t other = 0; other < timeline.tasks.size(); ++other) {
        if (ended_before[earlier][other]) ended_before[task][other] = true;
      }
    }
  }
  return ended_before;
}

}  // namespace

TEST_CASE("A chain needs its largest pair of neighbours") {
  const Packing packing = pack({interval(3, 0, 1), interval(5, 1, 2), interval(2, 2, 3), interval(7, 3, 4)});
  CHECK(packing.lower_bound_bytes == 9);
  CHECK(packing.bytes == 9);
  CHECK(pack({}).bytes == 0);
}

TEST_CASE("List order alone does not let two blocks share bytes") {
  const Block read_by_second_queue{8, {0, 0}, {1, 1}, 0, 1};
  CHECK(pack({read_by_second_queue, {8, {1, 0}, {2, 0}, 2, 2}}).bytes == 16);
  CHECK(pack({read_by_second_queue, {8, {1, 1}, {2, 1}, 2, 2}}).bytes == 8);
}

TEST_CASE("Blocks that live at the same time never share bytes") {
  std::mt19937 random(1);
  for (int round = 0; round < 50; ++round) {
    std::vector<Block> blocks;
    for (int index = 0; index < 30; ++index) {
      const auto first = static_cast<int>(random() % 30);
      blocks.push_back(interval(1 + random() % 100, first, first + static_cast<int>(random() % 6)));
    }
    const Packing packing = pack(blocks);
    REQUIRE(packing.bytes >= packing.lower_bound_bytes);
    for (std::size_t a = 0; a < blocks.size(); ++a) {
      REQUIRE(packing.offsets[a] + blocks[a].bytes <= packing.bytes);
      for (std::size_t b = 0; b < a; ++b) {
        const bool apart = blocks[a].last_step < blocks[b].first_step || blocks[b].last_step < blocks[a].first_step;
        if (!apart) REQUIRE_FALSE(share_bytes(blocks, packing, a, b));
      }
    }
  }
}

TEST_CASE("A schedule keeps every dependency, and its clocks equal reachability") {
  std::mt19937 random(2);
  for (int round = 0; round < 100; ++round) {
    const TaskGraph graph = random_tasks(random, 20);
    const Schedule timeline = schedule(graph);
    const auto ended_before = reachability(timeline);
    for (std::size_t task = 0; task < graph.tasks.size(); ++task) {
      for (const int earlier : graph.tasks[task].after) REQUIRE(ended_before[task][earlier]);
      std::vector<bool> by_clock;
      for (const ScheduledTask& other : timeline.tasks)
        by_clock.push_back(other.has_ended_at(timeline.tasks[task].start));
      REQUIRE(by_clock == ended_before[task]);
    }
  }
}
