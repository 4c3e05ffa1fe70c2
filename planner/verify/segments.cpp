// The runs of steps that an accelerator captures and replays.

#include <set>

#include "planner/verify/checks.h"

namespace tandem::checks {
namespace {

// A capture runs as one step of its first queue. So that must start every other lane, and wait for its end.
void check_lanes_meet(const Plan& plan, std::size_t first, std::size_t end) {
  const int origin = plan.steps[first].queue;
  std::map<int, VectorClock> lanes{{origin, VectorClock(plan.queues.size(), no_step)}};
  std::map<int, VectorClock> events;
  for (std::size_t index = first; index < end; ++index) {
    const Step& step = plan.steps[index];
    if (step.kind == Step::Kind::wait) {
      require(events.contains(step.index), "step ", index, " is in a segment, but waits for an event outside it");
      merge(lanes.try_emplace(step.queue, events.at(step.index)).first->second, events.at(step.index));
    }
    require(lanes.contains(step.queue), "step ", index, " is in a segment, but its lane has not joined that");
    lanes.at(step.queue)[step.queue] = static_cast<int>(index);
    if (step.kind == Step::Kind::record) events[step.index] = lanes.at(step.queue);
  }
  for (const auto& [queue, clock] : lanes)
    require(lanes.at(origin)[queue] == clock[queue], "a segment ends without a wait for step ", clock[queue]);
}

}  // namespace

void check_segments(const Plan& plan) {
  std::vector<const Segment*> segment_of(plan.steps.size());
  std::set<int> captured_lanes;
  for (const Segment& segment : plan.segments) {
    const auto [first, count] = segment;
    require(count > 0 && first < segment_of.size() && count <= segment_of.size() - first, "the segment at step ", first,
            " is empty or runs past the end");
    const QueueId& origin = plan.queues[plan.steps[first].queue];
    for (std::size_t index = first; index < first + count; ++index) {
      const Step& step = plan.steps[index];
      const QueueId& queue = plan.queues[step.queue];
      require(std::exchange(segment_of[index], &segment) == nullptr, "step ", index, " is in two segments");
      require(step.kind != Step::Kind::copy && step.queue != calling_thread && queue.role == QueueRole::compute &&
                  queue.device == origin.device && origin.lane == 0,
              "step ", index, " is in a segment, but is no launch on that segment's accelerator");
      if (queue.lane > 0) captured_lanes.insert(step.queue);
      for_each_region(step, [&](const ByteRange& region) {
        require(
            region.bytes == 0 || region.space == Space::arena || region.space == Space::weight || plan.is_state(region),
            "step ", index, " is in a segment, but touches the caller's memory");
      });
    }
    check_lanes_meet(plan, first, first + count);
  }
  // A replay records no event, and has no place in the order of any lane but the first.
  std::map<int, std::size_t> records;
  for (std::size_t index = 0; index < plan.steps.size(); ++index) {
    const Step& step = plan.steps[index];
    if (step.kind == Step::Kind::record) records[step.index] = index;
    if (segment_of[index] != nullptr) continue;
    require(!captured_lanes.contains(step.queue), "step ", index, " is in no segment, unlike others of its lane");
    if (step.kind != Step::Kind::wait) continue;
    const std::size_t record = records.at(step.index);
    require(segment_of[record] == nullptr, "step ", record, " is in a segment, but step ", index,
            " waits for it outside");
  }
}

}  // namespace tandem::checks
