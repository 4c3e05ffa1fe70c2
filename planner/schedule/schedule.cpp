#include "planner/schedule/schedule.h"

#include <queue>
#include <set>

#include "planner/schedule/peak.h"

namespace tandem {
namespace {

constexpr int host_queue = 0;

// Tasks by rising key, then in their own order.
using Heap = std::priority_queue<std::pair<int, int>, std::vector<std::pair<int, int>>, std::greater<>>;

int pop(Heap& heap) {
  const int task = heap.top().second;
  heap.pop();
  return task;
}

class Scheduler {
 public:
  explicit Scheduler(const TaskGraph& graph)
      : tasks_(graph.tasks), followers_(tasks_.size()), unissued_(tasks_.size()), needed_by_(tasks_.size(), count()) {
    std::set<QueueId> queues{{host_device, QueueRole::compute}};
    for (const Task& task : tasks_) queues.insert(task.queue);
    schedule_.queues.assign(queues.begin(), queues.end());
    schedule_.tasks.resize(tasks_.size());
    clocks_.assign(queues.size(), VectorClock(queues.size()));
    last_on_queue_.assign(queues.size(), -1);

    for (int task = count() - 1; task >= 0; --task) {
      const auto queue = std::ranges::lower_bound(schedule_.queues, tasks_[task].queue);
      schedule_.tasks[task].queue = static_cast<int>(queue - schedule_.queues.begin());
      if (!on_host(task)) needed_by_[task] = task;
      unissued_[task] = static_cast<int>(tasks_[task].after.size());
      for (const int earlier : tasks_[task].after) {
        followers_[earlier].push_back(task);
        needed_by_[earlier] = std::min(needed_by_[earlier], needed_by_[task]);
      }
    }
  }

  Schedule run() && {
    for (int task = 0; task < count(); ++task) {
      if (unissued_[task] == 0) make_ready(task);
    }
    while (schedule_.order.size() < tasks_.size()) issue(next());
    std::erase(last_on_queue_, -1);
    schedule_.final_waits = wait_for(last_on_queue_, clocks_[host_queue]);
    return std::move(schedule_);
  }

 private:
  int count() const { return static_cast<int>(tasks_.size()); }
  bool on_host(int task) const { return schedule_.tasks[task].queue == host_queue; }
  bool host_has_seen(int task) const { return schedule_.tasks[task].has_ended_at(clocks_[host_queue]); }

  // The position of the last task that the host would have to wait for before it runs this one, or -1.
  int blocker_of(int task) const {
    int latest = -1;
    for (const int earlier : tasks_[task].after) {
      if (!host_has_seen(earlier)) latest = std::max(latest, schedule_.tasks[earlier].position);
    }
    return latest;
  }

  void make_ready(int task) {
    if (!on_host(task)) {
      for_devices_.emplace(task, task);
    } else if (const int blocker = blocker_of(task); blocker >= 0) {
      blocked_.emplace(blocker, task);
    } else {
      for_host_.emplace(needed_by_[task], task);
    }
  }

  int next() {
    if (!for_devices_.empty()) return pop(for_devices_);
    while (!blocked_.empty() && host_has_seen(schedule_.order[blocked_.top().first])) make_ready(pop(blocked_));
    return pop(for_host_.empty() ? blocked_ : for_host_);
  }

  // Advances `clock` past `tasks`, and returns those that the others do not imply.
  std::vector<int> wait_for(std::vector<int> tasks, VectorClock& clock) const {
    std::ranges::sort(tasks, std::greater(), [&](int task) { return schedule_.tasks[task].position; });
    std::vector<int> waits;
    for (const int task : tasks) {
      const ScheduledTask& other = schedule_.tasks[task];
      if (other.has_ended_at(clock)) continue;
      waits.push_back(task);
      advance_to(clock, other.start);
      ++clock[other.queue];
    }
    return waits;
  }

  void issue(int task) {
    ScheduledTask& scheduled = schedule_.tasks[task];
    VectorClock& clock = clocks_[scheduled.queue];
    advance_to(clock, clocks_[host_queue]);
    scheduled.waits = wait_for(tasks_[task].after, clock);
    scheduled.start = clock;
    scheduled.position = static_cast<int>(schedule_.order.size());
    ++clock[scheduled.queue];
    schedule_.order.push_back(task);
    last_on_queue_[scheduled.queue] = task;
    for (const int follower : followers_[task]) {
      if (--unissued_[follower] == 0) make_ready(follower);
    }
  }

  const std::vector<Task>& tasks_;
  std::vector<std::vector<int>> followers_;
  std::vector<int> unissued_;        // For each task, how many of those before it are not yet issued.
  std::vector<int> needed_by_;       // For each task, the first device task that depends on it.
  std::vector<VectorClock> clocks_;  // For each queue, what has ended when its issued tasks have.
  std::vector<int> last_on_queue_;
  Heap for_devices_;
  Heap for_host_;
  Heap blocked_;
  Schedule schedule_;
};

// Groups consecutive tasks of one queue that neither wait for another queue nor are waited for. No other queue can
// tell in which order they are done, so changing it costs no time. Each other task is a group of its own.
SwapGroups find_swap_groups(const Schedule& schedule) {
  std::vector<bool> is_fixed(schedule.tasks.size());
  for (std::size_t task = 0; task < schedule.tasks.size(); ++task) {
    for (const int awaited : schedule.tasks[task].waits) is_fixed[task] = is_fixed[awaited] = true;
  }
  for (const int awaited : schedule.final_waits) is_fixed[awaited] = true;
  SwapGroups swap_groups(schedule.tasks.size());
  for (std::size_t position = 1; position < schedule.order.size(); ++position) {
    const int task = schedule.order[position];
    const int previous = schedule.order[position - 1];
    const bool on_one_queue = schedule.tasks[task].queue == schedule.tasks[previous].queue;
    swap_groups[task] = swap_groups[previous] + (on_one_queue && !is_fixed[task] && !is_fixed[previous] ? 0 : 1);
  }
  return swap_groups;
}

}  // namespace

Schedule schedule(const TaskGraph& graph) {
  Schedule result = Scheduler(graph).run();
  std::vector<int> order = lower_peak(graph, result.order, find_swap_groups(result));
  // Within a swap group, a task's queue, clock and waits go with its position.
  std::vector<ScheduledTask> tasks(order.size());
  for (std::size_t position = 0; position < order.size(); ++position) {
    tasks[order[position]] = std::move(result.tasks[result.order[position]]);
  }
  result.tasks = std::move(tasks);
  result.order = std::move(order);
  return result;
}

}  // namespace tandem
