#include "runtime/execute/queue_throttle.h"

#include <algorithm>

namespace tandem {
namespace {

constexpr std::chrono::milliseconds longest_quick_run{100};
constexpr std::chrono::milliseconds time_between_events{10};

// The launches on accelerators that the next launch of every other queue must wait for anyway.
std::vector<bool> awaited_launches(const Plan& plan) {
  const std::size_t end = plan.steps.size();
  if (plan.queues.size() == 1) return std::vector<bool>(end);
  using FirstSteps = std::vector<std::size_t>;  // For each queue, its first step that waits for some point.
  const FirstSteps none(plan.queues.size(), end);
  const auto merge = [](FirstSteps& into, const FirstSteps& from) {
    for (std::size_t queue = 0; queue < into.size(); ++queue) into[queue] = std::min(into[queue], from[queue]);
  };
  std::vector<FirstSteps> after_queue(plan.queues.size(), none);
  std::vector<FirstSteps> after_event(plan.event_count, none);
  FirstSteps next_launch = none;
  std::vector<bool> awaited(end);
  for (std::size_t index = end; index-- > 0;) {
    const Step& step = plan.steps[index];
    FirstSteps& after = after_queue[step.queue];
    after[step.queue] = index;
    if (step.kind == Step::Kind::wait) merge(after_event[step.index], after);
    if (step.kind == Step::Kind::record) merge(after, after_event[step.index]);
    if (step.kind != Step::Kind::launch) continue;
    next_launch[step.queue] = index;
    // What is issued after a wait of the host's waits too.
    const auto waits = [&](std::size_t launch, std::size_t first) { return launch >= std::min(first, after.front()); };
    awaited[index] = step.queue != 0 && std::ranges::equal(next_launch, after, waits);
  }
  return awaited;
}

}  // namespace

QueueThrottle::QueueThrottle(const Plan& plan, SessionResources& resources)
    : plan_(plan),
      is_throttled_(awaited_launches(plan)),
      throttled_count_(std::ranges::count(is_throttled_, true)),
      lanes_(plan.queues.size()) {
  for (std::size_t step = 0; step < is_throttled_.size(); ++step) {
    Lane& lane = lanes_[plan.steps[step].queue];
    if (!is_throttled_[step] || lane.queue != nullptr) continue;
    const QueueId id = plan.queues[plan.steps[step].queue];
    lane.queue = &resources.queue(id);
    for (auto& event : lane.events) event = resources.program().device(id.device).make_event();
  }
}

bool QueueThrottle::begin_run(bool can_end_early) {
  if (throttled_count_ == 0) return false;
  start_ = Clock::now();
  if (!can_end_early || (latest_ && *latest_ <= longest_quick_run)) return false;
  if (latest_) stride_ = std::max<std::size_t>(1, throttled_count_ / (*latest_ / time_between_events));
  for (Lane& lane : lanes_) lane.launches = 0;
  return true;
}

void QueueThrottle::after(std::size_t step) {
  Lane& lane = lanes_[plan_.steps[step].queue];
  if (!is_throttled_[step] || ++lane.launches % stride_ != 0) return;
  const std::size_t records = lane.launches / stride_;
  lane.queue->record(*lane.events[records % 2]);
  if (records > 1) lane.events[1 - records % 2]->synchronize();
}

void QueueThrottle::end_run() {
  if (throttled_count_ > 0) latest_ = Clock::now() - start_;
}

}  // namespace tandem
