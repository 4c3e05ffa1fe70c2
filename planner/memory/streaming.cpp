#include "planner/memory/streaming.h"

#include <numeric>
#include <ranges>
#include <tuple>
#include <utility>

namespace tandem {
namespace {

// The copy of a smaller weight takes more time to start than to move its bytes.
constexpr std::int64_t least_bytes_worth_a_copy = 64 << 10;

bool takes_place_of_a_read(const Arrangement& arrangement, const Task& task, const Use& write) {
  const std::vector<Region>& regions = arrangement.memory.buffers;
  return std::ranges::any_of(task.reads, [&](const Use& read) {
    return read.may_overwrite && regions[read.buffer].offset == regions[write.buffer].offset;
  });
}

// For each position in the schedule, the bytes that are live in the device's arena.
std::vector<std::int64_t> live_values(const Arrangement& arrangement, DeviceId device) {
  const auto& [graph, schedule, memory] = arrangement;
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
      add(write.buffer, takes_place_of_a_read(arrangement, task, write) ? position + 1 : position);
    }
    if (task.workspace) add(task.workspace->buffer, position);
  }
  std::partial_sum(changes.begin(), changes.end(), changes.begin());
  return changes;
}

// Any first few numbers in this order are spread evenly.
std::uint32_t scattered(std::uint32_t number) {
  constexpr std::uint32_t golden_ratio = 0x9e3779b9;
  return number * golden_ratio;
}

// Writes tasks anew, each after the one before it on its queue.
class StayWriter {
 public:
  StayWriter(const Arrangement& resident, const std::map<DeviceId, Stays>& stays, int first_transfer)
      : resident_(resident), graph_{resident.graph.buffers, {}}, next_transfer_(first_transfer) {
    for (const auto& [device, list] : stays) devices_[device].waiting = list;
  }

  TaskGraph write() && {
    std::vector<int> renumbered(resident_.graph.tasks.size());
    for (const int index : resident_.schedule.order) {
      Task task = resident_.graph.tasks[index];
      for (int& earlier : task.after) earlier = renumbered[earlier];
      if (task.queue.role == QueueRole::compute) take_turn(task, devices_[task.queue.device]);
      const auto [latest, is_first] = latest_on_queue_.try_emplace(task.queue);
      if (!is_first) task.after.push_back(latest->second);
      renumbered[index] = latest->second = append(std::move(task));
    }
    return std::move(graph_);
  }

 private:
  struct Arrival {
    int last_turn;
    int buffer;
    int copy;
  };

  struct Progress {
    std::span<const Stay> waiting;
    int turn = 0;
    std::optional<int> latest_copy;
    std::multimap<int, Arrival> arrivals;  // By the weight's buffer, and then oldest first.
  };

  int append(Task task) {
    graph_.tasks.push_back(std::move(task));
    return static_cast<int>(graph_.tasks.size()) - 1;
  }

  void take_turn(Task& task, Progress& progress) {
    for (; !progress.waiting.empty() && progress.waiting.front().start == progress.turn;
         progress.waiting = progress.waiting.subspan(1)) {
      add_copy(progress.waiting.front(), task.queue, progress);
    }
    for (Use& read : task.reads) {
      auto [arrival, end] = progress.arrivals.equal_range(read.buffer);
      while (arrival != end && arrival->second.last_turn < progress.turn) arrival = progress.arrivals.erase(arrival);
      if (arrival == end) continue;
      read.buffer = arrival->second.buffer;
      task.after.push_back(arrival->second.copy);
    }
    ++progress.turn;
  }

  void add_copy(const Stay& stay, QueueId compute, Progress& progress) {
    const std::size_t bytes = graph_.buffers[stay.buffer].bytes;
    const auto landing = static_cast<int>(graph_.buffers.size());
    graph_.buffers[stay.buffer].device = host_device;
    graph_.buffers.push_back({.device = compute.device, .bytes = bytes, .stays_in_arena = true});
    Task copy{.kind = Step::Kind::copy,
              .queue = {compute.device, QueueRole::upload},
              .index = next_transfer_++,
              .reads = {{.buffer = stay.buffer, .bytes = bytes}},
              .writes = {{.buffer = landing, .bytes = bytes}}};
    if (stay.start > 0) copy.after.push_back(latest_on_queue_.at(compute));
    if (progress.latest_copy) copy.after.push_back(*progress.latest_copy);
    progress.latest_copy = append(std::move(copy));
    progress.arrivals.emplace(stay.buffer, Arrival{stay.last, landing, *progress.latest_copy});
  }

  const Arrangement& resident_;
  TaskGraph graph_;
  int next_transfer_;
  std::map<DeviceId, Progress> devices_;
  std::map<QueueId, int> latest_on_queue_;
};

}  // namespace

Streamer::Streamer(const Arrangement& resident, DeviceId device, const std::vector<Candidate>& candidates)
    : graph_(resident.graph) {
  const std::vector<std::int64_t> live = live_values(resident, device);
  std::vector<std::vector<int>> turns(graph_.buffers.size());  // By buffer.
  std::int64_t most = 0;
  for (std::size_t position = 0; position < resident.schedule.order.size(); ++position) {
    const Task& task = graph_.tasks[resident.schedule.order[position]];
    most = std::max(most, live[position]);
    if (task.queue != QueueId{device, QueueRole::compute}) continue;
    const auto turn = static_cast<int>(values_.size());
    for (const Use& read : task.reads) {
      if (turns[read.buffer].empty() || turns[read.buffer].back() != turn) turns[read.buffer].push_back(turn);
    }
    values_.push_back(std::exchange(most, 0));
  }
  for (const Candidate& candidate : candidates) {
    const auto bytes = static_cast<std::int64_t>(graph_.buffers[candidate.buffer].bytes);
    weights_.push_back({candidate, bytes, std::move(turns[candidate.buffer])});
  }
  order_by_claim_to_stay();
}

// Those that cost most to stream come first. Equal ones are mixed, so that resident layers lie between streamed ones
// and give their copies time.
void Streamer::order_by_claim_to_stay() {
  std::map<std::int64_t, std::uint32_t> seen;
  std::vector<std::uint32_t> draws(graph_.buffers.size());
  for (const Streamable& weight : weights_) draws[weight.candidate.buffer] = scattered(seen[weight.bytes]++);
  std::ranges::sort(weights_, {}, [&](const Streamable& weight) {
    return std::tuple(weight.candidate.preferred, weight.bytes >= least_bytes_worth_a_copy, -std::ssize(weight.turns),
                      -weight.bytes, draws[weight.candidate.buffer]);
  });
}

Stays Streamer::just_in_time(const std::vector<Streamable>& weights) {
  Stays stays;
  for (const Streamable& weight : weights) {
    for (const int turn : weight.turns) {
      const bool is_there = turn != weight.turns.front() && stays.back().last == turn - 1;
      if (!is_there) stays.push_back({weight.candidate.buffer, turn, turn});
      stays.back().last = turn;
    }
  }
  std::ranges::sort(stays, {}, [](const Stay& stay) { return std::pair(stay.first, stay.buffer); });
  return stays;
}

Stays Streamer::fewest(std::int64_t for_weights, std::int64_t in_all) const {
  Heights live = live_bytes(leanest());
  const auto change = [&](const Streamable& weight, int sign) {
    for (const int turn : weight.turns) live.raise(turn, turn + 1, sign * footprint(weight.candidate.buffer));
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

Stays Streamer::prefetched(const Stays& stays, std::int64_t ceiling) const {
  Heights live = live_bytes(stays);
  const auto has_room = [&](const Stay& stay, int from, int until) {
    return live.highest(from, until) + footprint(stay.buffer) <= ceiling;
  };
  Stays longer;
  std::map<int, std::size_t> latest;  // By buffer, into `longer`.
  for (const Stay& stay : stays) {
    const auto earlier = latest.find(stay.buffer);
    if (earlier != latest.end() && has_room(stay, longer[earlier->second].last + 1, stay.first)) {
      live.raise(longer[earlier->second].last + 1, stay.first, footprint(stay.buffer));
      longer[earlier->second].last = stay.last;
    } else {
      latest[stay.buffer] = longer.size();
      longer.push_back(stay);
    }
  }
  int earliest = 0;  // The queue copies in the order of need.
  for (Stay& stay : longer) {
    const auto starts = std::views::iota(earliest, stay.start + 1);
    earliest = *std::ranges::partition_point(
        starts, [&](int start) { return start < stay.start && !has_room(stay, start, stay.start); });
    live.raise(earliest, stay.start, footprint(stay.buffer));
    stay.start = earliest;
  }
  return longer;
}

std::int64_t Streamer::peak(const Stays& stays) const { return values_.empty() ? 0 : live_bytes(stays).highest(); }

std::int64_t Streamer::resident_bytes(const Stays& stays) const {
  std::vector<bool> streamed(graph_.buffers.size());
  for (const Stay& stay : stays) streamed[stay.buffer] = true;
  std::int64_t bytes = 0;
  for (const Streamable& weight : weights_) bytes += streamed[weight.candidate.buffer] ? 0 : weight.bytes;
  return bytes;
}

std::int64_t Streamer::footprint(int buffer) const {
  return static_cast<std::int64_t>(graph_.buffers[buffer].footprint());
}

Heights Streamer::live_bytes(const Stays& stays) const {
  Heights live(values_);
  for (const Stay& stay : stays) live.raise(stay.start, stay.last + 1, footprint(stay.buffer));
  return live;
}

TaskGraph with_stays(const Arrangement& resident, const std::map<DeviceId, Stays>& stays, int first_transfer) {
  return StayWriter(resident, stays, first_transfer).write();
}

}  // namespace tandem
