#include "planner/schedule/schedule.h"

#include <catch2/catch_test_macros.hpp>
#include <random>

#include "planner/memory/memory.h"

using namespace tandem;

namespace {

constexpr DeviceId accelerator{DeviceType::sim, 0};
const QueueId on_host{host_device, QueueRole::compute};
const QueueId on_accelerator{accelerator, QueueRole::compute};
const QueueId uploading{accelerator, QueueRole::upload};

// Task K writes buffer K. Sizes are in multiples of the alignment.
int add_task(TaskGraph& graph, QueueId queue, std::size_t size, const std::vector<int>& inputs = {}) {
  const auto index = static_cast<int>(graph.tasks.size());
  graph.buffers.push_back({queue.device, size * buffer_alignment});
  Task task{.queue = queue, .writes = {{.buffer = index, .bytes = size * buffer_alignment}}, .after = inputs};
  for (const int input : inputs) task.reads.push_back({.buffer = input, .bytes = graph.buffers[input].bytes});
  graph.tasks.push_back(std::move(task));
  return index;
}

TaskGraph random_tasks(std::mt19937& random, int count, const std::vector<QueueId>& queues) {
  TaskGraph graph;
  for (int index = 0; index < count; ++index) {
    std::vector<int> inputs(index == 0 ? 0 : random() % 3);
    for (int& input : inputs) input = static_cast<int>(random() % index);
    add_task(graph, queues[random() % queues.size()], 1 + random() % 9, inputs);
  }
  return graph;
}

// All branches swell before any shrinks, and one task joins them.
TaskGraph branches(QueueId queue, int count) {
  TaskGraph graph;
  const int source = add_task(graph, queue, 1);
  std::vector<int> ends(count);
  for (int& end : ends) end = add_task(graph, queue, 10, {source});
  for (int& end : ends) end = add_task(graph, queue, 1, {end});
  add_task(graph, queue, 1, ends);
  return graph;
}

MemoryPlan memory_of(const TaskGraph& graph, const Schedule& timeline) {
  return plan_memory(graph, timeline, {host_device, accelerator});
}

std::size_t arena_size(const TaskGraph& graph, int arena) {
  return memory_of(graph, schedule(graph)).arenas[arena].bytes / buffer_alignment;
}

bool overlap(const ByteRange& a, const ByteRange& b) {
  return a.index == b.index && a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes;
}

// The same tasks with nothing to gain from another order.
TaskGraph without_bytes(TaskGraph graph) {
  for (Buffer& buffer : graph.buffers) buffer.bytes = 0;
  return graph;
}

// When each task ends, if the calling thread issues them in order and waits for nothing but its own.
std::vector<int> end_times(const TaskGraph& graph, const Schedule& timeline) {
  std::vector<int> ends(graph.tasks.size());
  std::vector<int> free_at(timeline.queues.size());
  for (const int task : timeline.order) {
    const int queue = timeline.tasks[task].queue;
    int start = std::max(free_at[0], free_at[queue]);
    for (const int awaited : timeline.tasks[task].waits) start = std::max(start, ends[awaited]);
    ends[task] = free_at[queue] = start + 1 + task * 7 % 11;
  }
  return ends;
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

// Mostly one queue, so that there are runs to rearrange.
std::vector<QueueId> mixed_queues(int round) {
  std::vector queues{on_host, on_accelerator, uploading};
  queues.insert(queues.end(), round % 10, round % 3 == 0 ? on_host : on_accelerator);
  return queues;
}

}  // namespace

TEST_CASE("A schedule keeps every dependency, and its clocks equal reachability", "[schedule]") {
  std::mt19937 random(2);
  for (int round = 0; round < 100; ++round) {
    const TaskGraph graph = random_tasks(random, 20, mixed_queues(round));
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

TEST_CASE("Buffers share bytes only if all users of one reach the writer of the other", "[schedule]") {
  std::mt19937 random(5);
  int shared = 0;
  for (int round = 0; round < 100; ++round) {
    const TaskGraph graph = random_tasks(random, 24, mixed_queues(round));
    const Schedule timeline = schedule(graph);
    const auto ended_before = reachability(timeline);
    const auto users = graph.users();
    const auto precedes = [&](std::size_t a, std::size_t b) {
      return std::ranges::all_of(users[a], [&](int user) { return ended_before[b][user]; });
    };
    const MemoryPlan memory = memory_of(graph, timeline);
    for (std::size_t a = 0; a < graph.buffers.size(); ++a) {
      const ByteRange& region = memory.buffers[a];
      REQUIRE(region.offset + region.bytes <= memory.arenas[region.index].bytes);
      for (std::size_t b = 0; b < a; ++b) {
        if (!overlap(region, memory.buffers[b])) continue;
        ++shared;
        REQUIRE((precedes(a, b) || precedes(b, a)));
      }
    }
  }
  CHECK(shared > 500);
}

TEST_CASE("An order for less memory never raises a peak, and delays nothing that is waited for", "[schedule]") {
  std::mt19937 random(6);
  int lowered = 0;
  for (int round = 0; round < 100; ++round) {
    const TaskGraph graph = random_tasks(random, 16, round % 4 == 0 ? std::vector{on_host} : mixed_queues(round));
    const Schedule plain = schedule(without_bytes(graph));
    const Schedule frugal = schedule(graph);
    const std::vector<int> plain_ends = end_times(graph, plain);
    const std::vector<int> frugal_ends = end_times(graph, frugal);
    REQUIRE(std::ranges::max(frugal_ends) == std::ranges::max(plain_ends));
    for (const ScheduledTask& task : frugal.tasks) {
      for (const int awaited : task.waits) REQUIRE(frugal_ends[awaited] == plain_ends[awaited]);
    }
    const MemoryPlan before = memory_of(graph, plain);
    const MemoryPlan after = memory_of(graph, frugal);
    for (const int arena : {0, 1}) {
      REQUIRE(after.arenas[arena].lower_bound_bytes <= before.arenas[arena].lower_bound_bytes);
      lowered += after.arenas[arena].lower_bound_bytes < before.arenas[arena].lower_bound_bytes;
    }
  }
  CHECK(lowered > 20);
}

TEST_CASE("Branches run one after another, on the host and on an accelerator", "[schedule]") {
  // While the last branch shrinks: 4 ends, 10 and 1.
  CHECK(arena_size(branches(on_host, 5), 0) == 15);
  CHECK(arena_size(branches(on_accelerator, 5), 1) == 15);
}

TEST_CASE("The operand that needs more is computed first", "[schedule]") {
  TaskGraph graph;
  const int plain = add_task(graph, on_host, 5);
  const int demanding = add_task(graph, on_host, 1, {add_task(graph, on_host, 10)});
  add_task(graph, on_host, 1, {plain, demanding});
  CHECK(arena_size(graph, 0) == 11);
  graph.tasks[1].after.push_back(plain);
  CHECK(arena_size(graph, 0) == 16);
}

TEST_CASE("Tasks keep their order where no other needs less", "[schedule]") {
  TaskGraph graph;
  const int left = add_task(graph, on_host, 1);
  const int right = add_task(graph, on_host, 1);
  add_task(graph, on_host, 1, {right, left, add_task(graph, on_host, 5)});
  CHECK(schedule(graph).order == std::vector{0, 1, 2, 3});
}

TEST_CASE("A buffer that several queues write lives from the first of them", "[schedule]") {
  TaskGraph graph;
  const int spent = add_task(graph, on_accelerator, 2);
  const int whole = add_task(graph, on_accelerator, 2, {add_task(graph, on_accelerator, 1, {spent})});
  graph.tasks[whole].writes[0].bytes = buffer_alignment;
  graph.tasks.push_back({.queue = uploading, .writes = {{whole, buffer_alignment, buffer_alignment}}});
  const MemoryPlan memory = memory_of(graph, schedule(graph));
  CHECK_FALSE(overlap(memory.buffers[spent], memory.buffers[whole]));
  CHECK(memory.arenas[1].bytes == 5 * buffer_alignment);
}

TEST_CASE("Very deep and very wide graphs are planned", "[schedule]") {
  constexpr int count = 100'000;
  TaskGraph deep;
  for (int last = add_task(deep, on_host, 1); last < count;) last = add_task(deep, on_host, 1, {last});
  CHECK(arena_size(deep, 0) == 2);

  TaskGraph wide;
  std::vector<int> parts(count);
  for (int& part : parts) part = add_task(wide, on_host, 1);
  add_task(wide, on_host, 1, parts);
  CHECK(arena_size(wide, 0) == count + 1);
}

TEST_CASE("Sizes whose sum could overflow are refused", "[schedule]") {
  constexpr std::size_t huge = (std::size_t{1} << 48) / buffer_alignment;
  TaskGraph graph;
  add_task(graph, on_host, huge);
  CHECK_NOTHROW(graph.require_countable());

  SECTION("many values, which add up to 2^64") {
    while (graph.tasks.size() < 1 << 16) add_task(graph, on_host, huge);
  }
  SECTION("many reads of one") { add_task(graph, on_host, 1, std::vector(1 << 16, 0)); }
  SECTION("a size that alignment would turn to 0") { graph.buffers.push_back({host_device, SIZE_MAX}); }
  CHECK_THROWS_AS(graph.require_countable(), Error);
}
