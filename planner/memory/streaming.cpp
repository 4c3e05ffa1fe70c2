#include "planner/memory/streaming.h"

#include <numeric>
#include <ranges>
#include <tuple>
#include <utility>

namespace tandem {
namespace {

// The copy of a smaller weight takes more time to start than to move its bytes.
constexpr std::int64_t least_bytes_worth_a_copy = 64 << 10;

bool takes_place_of_a_read(const ScheduledTasks& scheduled, const Task& task, const Use& write) {
  const std::vector<ByteRange>& regions = scheduled.memory.buffers;
  return std::ranges::any_of(task.reads, [&](const Use& read) {
    return read.may_overwrite && regions[read.buffer].offset == regions[write.buffer].offset;
  });
}

// For each position in the schedule, the bytes that are live in the device's arena.
std::vector<std::int64_t> live_values(const ScheduledTasks& scheduled, DeviceId device) {
  const auto& [graph, schedule, memory] = scheduled;
  const std::vector<std::vector<int>> users = graph.users();
  std::vector<std::int64_t> changes(graph.tasks.size() + 1);
  const auto add = [&](int index, int from) {
    const Buffer& buffer = graph.buffers[index];
    if (buffer.space != Space::arena || buffer.device != device) return;
    int until = from;
    for (const int user : users[index]) until = std::max(until, schedule.tasks[user].position + 1);
    changes[from] += static_cast<std::int64_t>(buffer.footprint());
    changes[until] -= static_cast<std::int64_t>(buffer.footprint());
  };
  for (int position = 0; position < std::ssize(schedule.order); ++position) {
    const Task& task = graph.tasks[schedule.order[position]];
    for (const Use& write : task.writes) {
      add(write.buffer, takes_place_of_a_read(scheduled, task, write) ? position + 1 : position);
    }
    if (task.workspace) add(task.workspace->buffer, position);
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return changes;
}

// Fibonacci hashing. Sorting by it mixes 0, 1, 2... so that any prefix of the result is spread evenly over them.
std::uint32_t scattered(std::uint32_t number) {
  constexpr std::uint32_t golden_ratio = 0x9e3779b9;
  return number * golden_ratio;
}

// Rebuilds the task graph with a copy before the readers of each streamed weight. Tasks keep their order on each queue.
class StreamingRewriter {
 public:
  StreamingRewriter(const ScheduledTasks& resident, const std::map<DeviceId, Residencies>& residencies,
                    int first_transfer)
      : resident_(resident), graph_{resident.graph.buffers, {}}, next_transfer_(first_transfer) {
    for (const auto& [device, list] : residencies) devices_[device].waiting = list;
  }

  TaskGraph write() && {
    std::vector<int> renumbered(resident_.graph.tasks.size());
    for (const int index : resident_.schedule.order) {
      Task task = resident_.graph.tasks[index];
      for (int& earlier : task.after) earlier = renumbered[earlier];
      if (task.queue.role == QueueRole::compute) bring_weights_for(task, devices_[task.queue.device]);
      const auto [latest, is_first] = latest_on_queue_.try_emplace(task.queue);
      if (!is_first) task.after.push_back(latest->second);
      renumbered[index] = latest->second = append(std::move(task));
    }
    return std::move(graph_);
  }

 private:
  struct Arrival {
    int last_reader;
    int buffer;
    int copy;
  };

  struct Progress {
    std::span<const Residency> waiting;
    int position = 0;
    std::optional<int> latest_copy;
    std::multimap<int, Arrival> arrivals;  // By the weight's buffer, and then oldest first.
  };

  int append(Task task) {
    graph_.tasks.push_back(std::move(task));
    return static_cast<int>(graph_.tasks.size()) - 1;
  }

  void bring_weights_for(Task& task, Progress& progress) {
    for (; !progress.waiting.empty() && progress.waiting.front().start == progress.position;
         progress.waiting = progress.waiting.subspan(1)) {
      add_copy(progress.waiting.front(), task.queue, progress);
    }
    for (Use& read : task.reads) {
      auto [arrival, end] = progress.arrivals.equal_range(read.buffer);
      while (arrival != end && arrival->second.last_reader < progress.position)
        arrival = progress.arrivals.erase(arrival);
      if (arrival == end) continue;
      read.buffer = arrival->second.buffer;
      task.after.push_back(arrival->second.copy);
    }
    ++progress.position;
  }

  void add_copy(const Residency& residency, QueueId compute, Progress& progress) {
    const std::size_t bytes = graph_.buffers[residency.buffer].bytes;
    const auto landing = static_cast<int>(graph_.buffers.size());
    graph_.buffers[residency.buffer].device = host_device;
    const Variable extent = graph_.buffers[residency.buffer].extent;
    graph_.buffers.push_back({.device = compute.device, .bytes = bytes, .stays_in_arena = true, .extent = extent});
    Task copy{.kind = Step::Kind::copy,
              .queue = {compute.device, QueueRole::upload},
              .index = next_transfer_++,
              .reads = {{.buffer = residency.buffer, .bytes = bytes, .extent = extent}},
              .writes = {{.buffer = landing, .bytes = bytes, .extent = extent}}};
    if (residency.start > 0) copy.after.push_back(latest_on_queue_.at(compute));
    if (progress.latest_copy) copy.after.push_back(*progress.latest_copy);
    progress.latest_copy = append(std::move(copy));
    progress.arrivals.emplace(residency.buffer, Arrival{residency.last, landing, *progress.latest_copy});
  }

  const ScheduledTasks& resident_;
  TaskGraph graph_;
  int next_transfer_;
  std::map<DeviceId, Progress> devices_;
  std::map<QueueId, int> latest_on_queue_;
};

}  // namespace

StreamingPlanner::StreamingPlanner(const ScheduledTasks& resident, DeviceId device,
                                   const std::vector<Candidate>& candidates)
    : graph_(resident.graph) {
  const std::vector<std::int64_t> live = live_values(resident, device);
  std::vector<std::vector<int>> positions(graph_.buffers.size());  // By buffer.
  std::int64_t most = 0;
  for (std::size_t position = 0; position < resident.schedule.order.size(); ++position) {
    const Task& task = graph_.tasks[resident.schedule.order[position]];
    most = std::max(most, live[position]);
    if (task.queue != QueueId{device, QueueRole::compute}) continue;
    const auto on_queue = static_cast<int>(values_.size());
    for (const Use& read : task.reads) {
      if (positions[read.buffer].empty() || positions[read.buffer].back() != on_queue)
        positions[read.buffer].push_back(on_queue);
    }
    values_.push_back(std::exchange(most, 0));
  }
  for (const Candidate& candidate : candidates) {
    const auto bytes = static_cast<std::int64_t>(graph_.buffers[candidate.buffer].bytes);
    weights_.push_back({candidate, bytes, std::move(positions[candidate.buffer])});
  }
  sort_by_cost_to_stream();
}

// Those that cost most to stream come first. Equal ones are mixed, so that resident layers lie between streamed ones
// and give their copies time.
void StreamingPlanner::sort_by_cost_to_stream() {
  std::map<std::int64_t, std::uint32_t> seen;
  std::vector<std::uint32_t> draws(graph_.buffers.size());
  for (const Streamable& weight : weights_) draws[weight.candidate.buffer] = scattered(seen[weight.bytes]++);
  std::ranges::sort(weights_, {}, [&](const Streamable& weight) {
    return std::tuple(weight.candidate.preferred, weight.bytes >= least_bytes_worth_a_copy,
                      -std::ssize(weight.positions), -weight.bytes, draws[weight.candidate.buffer]);
  });
}

Residencies StreamingPlanner::just_in_time(const std::vector<Streamable>& weights) {
  Residencies residencies;
  for (const Streamable& weight : weights) {
    for (const int position : weight.positions) {
      const bool is_there = position != weight.positions.front() && residencies.back().last == position - 1;
      if (!is_there) residencies.push_back({weight.candidate.buffer, position, position});
      residencies.back().last = position;
    }
  }
  std::ranges::sort(residencies, {},
                    [](const Residency& residency) { return std::pair(residency.first, residency.buffer); });
  return residencies;
}

Residencies StreamingPlanner::stream_fewest(std::int64_t for_weights, std::int64_t in_all) const {
  RangeMaxTree live = live_bytes(stream_all());
  const auto change = [&](const Streamable& weight, int sign) {
    for (const int position : weight.positions)
      live.raise(position, position + 1, sign * footprint(weight.candidate.buffer));
  };
  std::vector<Streamable> streamed;
  std::int64_t kept = 0;
  for (const Streamable& weight : weights_) {
    change(weight, -1);
    if (kept + weight.bytes <= std::min(for_weights, in_all - live.highest())) {
      kept += weight.bytes;
    } else {
      change(weight, 1);
      streamed.push_back(weight);
    }
  }
  return just_in_time(streamed);
}

Residencies StreamingPlanner::prefetched(const Residencies& residencies, std::int64_t ceiling) const {
  RangeMaxTree live = live_bytes(residencies);
  const auto has_room = [&](const Residency& residency, int from, int until) {
    return live.highest(from, until) + footprint(residency.buffer) <= ceiling;
  };
  Residencies longer;
  std::map<int, std::size_t> latest;  // By buffer, into `longer`.
  for (const Residency& residency : residencies) {
    const auto earlier = latest.find(residency.buffer);
    if (earlier != latest.end() && has_room(residency, longer[earlier->second].last + 1, residency.first)) {
      live.raise(longer[earlier->second].last + 1, residency.first, footprint(residency.buffer));
      longer[earlier->second].last = residency.last;
    } else {
      latest[residency.buffer] = longer.size();
      longer.push_back(residency);
    }
  }
  int earliest = 0;  // The queue copies in the order of need.
  for (Residency& residency : longer) {
    const auto starts = std::views::iota(earliest, residency.start + 1);
    earliest = *std::ranges::partition_point(
        starts, [&](int start) { return start < residency.start && !has_room(residency, start, residency.start); });
    live.raise(earliest, residency.start, footprint(residency.buffer));
    residency.start = earliest;
  }
  return longer;
}

std::int64_t StreamingPlanner::peak(const Residencies& residencies) const {
  return values_.empty() ? 0 : live_bytes(residencies).highest();
}

std::int64_t StreamingPlanner::resident_bytes(const Residencies& residencies) const {
  std::vector<bool> streamed(graph_.buffers.size());
  for (const Residency& residency : residencies) streamed[residency.buffer] = true;
  std::int64_t bytes = 0;
  for (const Streamable& weight : weights_) bytes += streamed[weight.candidate.buffer] ? 0 : weight.bytes;
  return bytes;
}

std::int64_t StreamingPlanner::footprint(int buffer) const {
  return static_cast<std::int64_t>(graph_.buffers[buffer].footprint());
}

RangeMaxTree StreamingPlanner::live_bytes(const Residencies& residencies) const {
  RangeMaxTree live(values_);
  for (const Residency& residency : residencies)
    live.raise(residency.start, residency.last + 1, footprint(residency.buffer));
  return live;
}

TaskGraph with_streamed_weights(const ScheduledTasks& resident, const std::map<DeviceId, Residencies>& residencies,
                                int first_transfer) {
  return StreamingRewriter(resident, residencies, first_transfer).write();
}

}  // namespace tandem
