// What each step, device and update must be by itself.

#include <set>

#include "planner/verify/checks.h"

namespace tandem::checks {
namespace {

std::size_t capacity(const Plan& plan, const ByteRange& region) {
  const auto entry = [&](const auto& list) -> const auto& {
    require(is_index(region.index, list), "a region is in memory ", region.index, " of ", list.size());
    return list[region.index];
  };
  if (region.space == Space::arena) return entry(plan.arenas).bytes;
  if (region.space == Space::weight) return entry(plan.weights).packing.bytes;
  return entry(region.space == Space::input ? plan.inputs : plan.outputs).type.bytes();
}

void check_bounds(const Plan& plan, const ByteRange& region) {
  const std::size_t size = capacity(plan, region);
  if (region.bytes == 0) return;
  require(region.offset <= size && region.bytes <= size - region.offset, "a region of ", region.bytes, " bytes at ",
          region.offset, " does not fit in a memory of ", size);
  require(region.first_element < region.bytes, "a region's first element lies outside it");
}

void check_writable(const Plan& plan, const ByteRange& region) {
  if (region.bytes == 0) return;
  require(region.space == Space::arena || region.space == Space::output, "it writes to an input or a weight");
  require(region.offset % buffer_alignment == 0, "it writes at offset ", region.offset, ", which is not aligned");
  require(region.space == Space::arena || region.bytes == capacity(plan, region), "it writes only a part of output ",
          region.index);
}

bool is_streamed(const Plan& plan, const ByteRange& region) {
  return region.bytes > 0 && region.space == Space::weight && plan.weights[region.index].streamed;
}

void check_launch(const Plan& plan, const Step& step) {
  require(is_index(step.index, plan.kernels), "there is no kernel ", step.index);
  const DeviceId device = plan.queues[step.queue].device;
  for_each_region(step, [&](const ByteRange& region) {
    require(region.bytes == 0 || plan.device_of(region) == device, "it runs on ", device, ", but an operand is on ",
            plan.device_of(region));
  });
  for (const ByteRange& read : step.reads)
    require(!is_streamed(plan, read), "it reads a streamed weight where that waits");
  require(step.workspace.bytes == 0 || step.workspace.space == Space::arena, "its workspace is outside the arena");

  const auto& results = plan.kernels[step.index].results;
  const auto present = std::ranges::count_if(results, [](const auto& result) { return result.has_value(); });
  require(std::cmp_equal(present, step.writes.size()), "it has ", step.writes.size(), " regions for ", present,
          " results");
  auto write = step.writes.begin();
  for (const std::optional<Result>& result : results) {
    if (!result) continue;
    require(write->bytes == result->type.bytes(), "it has ", write->bytes, " bytes for a result of ", result->type);
    ++write;
  }
}

void check_copy(const Plan& plan, const Step& step) {
  require(is_index(step.index, plan.transfers), "there is no transfer ", step.index);
  require(step.reads.size() == 1 && step.writes.size() == 1 && step.workspace.bytes == 0,
          "a copy must have two ends and nothing else");
  require(step.queue != calling_thread, "the host's queue cannot copy");
  const ByteRange& from = step.reads.front();
  const ByteRange& to = step.writes.front();
  require(from.bytes == to.bytes, "it copies ", from.bytes, " bytes into ", to.bytes);
  if (from.bytes == 0) return;
  const DeviceId device = plan.queues[step.queue].device;
  require(plan.device_of(from) == device || plan.device_of(to) == device, "neither of its ends is on ", device);
  if (is_streamed(plan, from)) {
    require(plan.weights[from.index].device == device, "its weight is not pinned for ", device);
    require(from.bytes == capacity(plan, from) && to.space == Space::arena,
            "it does not bring a whole weight into the arena");
    return;
  }
  for (const ByteRange* end : {&from, &to}) {
    require(!plan.device_of(*end).is_host() || end->space == Space::arena, "its end on the host is outside the arena");
  }
}

}  // namespace

void check_form(const Plan& plan, const Step& step) {
  require(is_index(step.queue, plan.queues), "there is no queue ", step.queue);
  for_each_region(step, [&](const ByteRange& region) { check_bounds(plan, region); });
  for (const ByteRange& region : step.writes) {
    check_writable(plan, region);
    require(region.bytes == 0 || region.content >= 0, "a write does not name its content");
  }
  check_writable(plan, step.workspace);
  if (step.kind == Step::Kind::launch) return check_launch(plan, step);
  if (step.kind == Step::Kind::copy) return check_copy(plan, step);
  require(step.index >= 0 && step.index < plan.event_count, "there is no event ", step.index);
  require(step.reads.empty() && step.writes.empty() && step.workspace.bytes == 0, "an event touches no memory");
}

void check_devices(const Plan& plan) {
  require(!plan.arenas.empty() && plan.arenas.front().device.is_host(), "the first arena is not the host's");
  require(!plan.queues.empty() && plan.queues.front() == QueueId{}, "the first queue is not the host's");
  std::set<DeviceId> devices;
  for (const Arena& arena : plan.arenas) require(devices.insert(arena.device).second, arena.device, " has two arenas");
  std::set<QueueId> queues;
  for (const QueueId& queue : plan.queues) {
    require(queues.insert(queue).second, queue.device, " has two queues with one role");
    require(!queue.device.is_host() || queue.role == QueueRole::compute, "the host has a queue for copies");
    require(queue.lane == 0 || (queue.role == QueueRole::compute && !queue.device.is_host()), queue.device,
            " has a lane that is not for an accelerator's kernels");
  }
}

void check_updated_types(const PlanSizes& sizes) {
  std::set<int> updated;
  for (const Binding& output : sizes.outputs) {
    if (output.updates < 0) continue;
    require(is_index(output.updates, sizes.inputs) && updated.insert(output.updates).second, "input ", output.updates,
            " is not there to be updated");
    const Binding& input = sizes.inputs[output.updates];
    require(output.is_state && input.device == output.device && input.type.dtype == output.type.dtype &&
                input.type.bytes() <= output.type.bytes(),
            "input ", output.updates, " is ", input.type, " on ", input.device, ", and cannot become ", output.type,
            " on ", output.device);
  }
}

void check_updates(const Plan& plan) {
  check_updated_types(plan);
  std::map<int, const Step*> writers;  // By input.
  for (const Step& step : plan.steps) {
    for (const ByteRange& write : step.writes) {
      if (write.space == Space::output && plan.outputs[write.index].updates >= 0)
        writers[plan.outputs[write.index].updates] = &step;
    }
  }
  for (const Binding& output : plan.outputs) {
    if (output.updates < 0) continue;
    require(plan.inputs[output.updates].is_state, "input ", output.updates, " is the caller's, but is updated");
    require(writers.contains(output.updates) || plan.inputs[output.updates].type == output.type,
            "nothing updates input ", output.updates);
  }
  for (const Step& step : plan.steps) {
    for (const ByteRange& read : step.reads) {
      const auto writer = read.space == Space::input ? writers.find(read.index) : writers.end();
      require(writer == writers.end() || writer->second == &step, "input ", read.index,
              " is updated while another step needs it");
    }
  }
}

}  // namespace tandem::checks
