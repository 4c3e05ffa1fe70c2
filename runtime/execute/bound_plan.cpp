#include "runtime/execute/bound_plan.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/text.h"

namespace tandem {

BoundPlan::BoundPlan(std::shared_ptr<const LoadedPlan> loaded, SessionResources& resources)
    : loaded_(std::move(loaded)),
      resources_(resources),
      throttle_(plan(), resources),
      events_(plan().event_count),
      fault_flags_(resources.fault_flags(*loaded_)) {
  for (const Shortcut& shortcut : find_shortcuts(*loaded_)) {
    const ByteRange& staged = shortcut.staged;
    routes_[staged.content] = {shortcut, resources_.arena(plan().device_of(staged)) + staged.offset};
  }
  std::vector<std::size_t> first_slots;
  first_slots.reserve(plan().steps.size() + 1);
  steps_.reserve(plan().steps.size());
  for (const Step& step : plan().steps) {
    first_slots.push_back(addresses_.size());
    for (const ByteRange& read : step.reads) add_address(read);
    if (step.kind == Step::Kind::copy) add_address(step.writes.front());
    if (step.kind == Step::Kind::launch) add_launch_addresses(step);
  }
  first_slots.push_back(addresses_.size());

  for (std::size_t index = 0; index < plan().steps.size(); ++index) {
    const Step& step = plan().steps[index];
    const Addresses own(addresses_.data() + first_slots[index], first_slots[index + 1] - first_slots[index]);
    steps_.push_back({located([&] { return locate(step); }, [&] { return prepare(step); }), own, index});
  }
  for (const auto& [content, route] : routes_) {
    Launch& move = steps_[route.shortcut.step].issue;
    move = [move](Addresses ends) {
      if (ends[0] != ends[1]) move(ends);
    };
  }
}

void BoundPlan::bind(Tensors inputs, Tensors outputs, bool takes_shortcuts) {
  const auto start_of = [&](const ByteRange& region) {
    return (region.space == Space::input ? inputs : outputs)[region.index]->data() + region.offset;
  };
  for (const auto& [slot, region] : patches_) addresses_[slot] = start_of(region) + region.first_element;
  bool moves_segments = false;
  for (auto& [content, route] : routes_) {
    std::byte* const callers = start_of(route.shortcut.callers);
    route.in_use = takes_shortcuts && can_take(route.shortcut, callers) ? callers : route.in_arena;
    moves_segments |= route.shortcut.is_in_segment && route.in_use == callers;
  }
  follow_routes();
  if (!moves_segments || find_captures() != nullptr) return;
  // A replay with its copies is cheaper than launching each kernel.
  const bool will_capture = resources_.program().compiler().options().cuda_graphs && failures_left_ > 0;
  if (will_capture ? !capture_policy_.admits(held_) : !captures_.empty()) keep_segments_in_arena();
}

// Kernels were chosen for the alignment of the arena.
bool BoundPlan::can_take(const Shortcut& shortcut, const std::byte* address) const {
  if (!plan().device_of(shortcut.staged).is_host())
    return reinterpret_cast<std::uintptr_t>(address) % buffer_alignment == 0;
  return std::ranges::all_of(shortcut.copiers, [&](DeviceId copier) {
    return resources_.program().device(copier).is_page_locked(address, shortcut.staged.bytes);
  });
}

void BoundPlan::follow_routes() {
  held_.clear();
  for (const auto& [slot, region] : patches_) {
    if (plan().is_state(region) && !plan().device_of(region).is_host()) held_.push_back(addresses_[slot]);
  }
  for (const auto& [content, route] : routes_) {
    for (const auto& [slot, offset] : route.slots) addresses_[slot] = route.in_use + offset;
    if (route.shortcut.is_in_segment) held_.push_back(route.in_use);
  }
}

void BoundPlan::keep_segments_in_arena() {
  for (auto& [content, route] : routes_) {
    if (route.shortcut.is_in_segment) route.in_use = route.in_arena;
  }
  follow_routes();
}

// Other lanes start after the first, and so does whatever reads an input.
void BoundPlan::follow(DeviceId device, void* stream) {
  resources_.queue({device, QueueRole::compute}).follow(stream);
  const QueueId uploads{device, QueueRole::upload};
  const auto is_uploaded = [&](const auto& entry) { return plan().queues[entry.second.shortcut.writer] == uploads; };
  if (std::ranges::any_of(routes_, is_uploaded)) resources_.queue(uploads).follow(stream);
}

void BoundPlan::run(const RunHooks& hooks) {
  const auto& [interrupts, observer, on_step_time] = hooks;
  std::ranges::fill(fault_flags_, 0);
  try {
    if (observer) {
      for (const Action& action : steps_) observe(action, observer);
    } else if (on_step_time) {
      for (const Action& action : steps_) time(action, on_step_time);
    } else {
      issue_all(interrupts);
    }
  } catch (...) {
    resources_.drain_all();
    throw;
  }
  for (std::size_t index = 0; index < faults_.size(); ++index) {
    if (fault_flags_[index] != 0) throw loaded_->fault(faults_[index]);
  }
}

std::string BoundPlan::locate(const Step& step) const {
  const Graph& graph = resources_.program().compiler().graph();
  if (step.kind != Step::Kind::launch || plan().kernels[step.index].nodes.empty()) return graph.source;
  return graph.locate(graph.nodes[plan().kernels[step.index].nodes.front()]);
}

void BoundPlan::add_address(const ByteRange& planned) {
  const ByteRange region = loaded_->sized(planned);
  const std::size_t offset = region.offset + region.first_element;
  if (region.space == Space::arena) {
    if (const auto route = routes_.find(region.content); route != routes_.end())
      route->second.slots.emplace_back(addresses_.size(), offset - route->second.shortcut.staged.offset);
    addresses_.push_back(resources_.arena(plan().device_of(region)) + offset);
  } else if (region.space == Space::weight) {
    addresses_.push_back(loaded_->weights[region.index].get() + offset);
  } else {
    patches_.push_back({addresses_.size(), region});
    addresses_.push_back(nullptr);
  }
}

void BoundPlan::add_launch_addresses(const Step& step) {
  const auto add_optional = [&](const ByteRange* region) {
    if (region != nullptr) return add_address(*region);
    addresses_.push_back(nullptr);
  };
  const PlannedKernel& kernel = plan().kernels[step.index];
  const ByteRange* write = step.writes.data();
  for (const auto& result : kernel.results) add_optional(result ? write++ : nullptr);
  add_optional(step.workspace.bytes > 0 ? &step.workspace : nullptr);
  if (kernel.shares_workspace) return addresses_.push_back(addresses_.back() + loaded_->sized(step.workspace).bytes);
  addresses_.push_back(kernel.fault ? reinterpret_cast<std::byte*>(&fault_flags_[faults_.size()]) : nullptr);
  if (kernel.fault) faults_.push_back(step.index);
}

Launch BoundPlan::prepare(const Step& step) {
  Queue& queue = queue_of(step);
  if (step.kind == Step::Kind::launch) return loaded_->kernel(step.index)(queue);
  if (step.kind == Step::Kind::copy) {
    return [&queue, from = plan().device_of(step.reads.front()), to = plan().device_of(step.writes.front()),
            bytes = loaded_->sized(step.reads.front()).bytes](Addresses ends) {
      queue.copy({from, ends[0]}, {to, ends[1]}, bytes);
    };
  }
  std::unique_ptr<Event>& event = events_[step.index];
  if (step.kind == Step::Kind::wait) return [&queue, &event = *event](Addresses) { queue.wait(event); };
  event = resources_.program().device(plan().queues[step.queue].device).make_event();
  return [&queue, &event = *event](Addresses) { queue.record(event); };
}

void BoundPlan::issue(const Action& action) const {
  located([&] { return locate(plan().steps[action.step]); }, [&] { action.issue(action.addresses); });
}

void BoundPlan::issue_all(Interrupts& interrupts) {
  const bool is_throttled = throttle_.begin_run(interrupts.can_end_early());
  const Captures* const captures = is_throttled ? nullptr : find_captures();
  for (const Action& action : captures != nullptr && !captures->actions.empty() ? captures->actions : steps_) {
    interrupts.check();
    issue(action);
    if (is_throttled) located([&] { return locate(plan().steps[action.step]); }, [&] { throttle_.after(action.step); });
  }
  throttle_.end_run();
  has_run_ = true;
}

void BoundPlan::observe(const Action& action, const Observer& observer) const {
  issue(action);
  const Step& step = plan().steps[action.step];
  if (step.kind != Step::Kind::launch) return;
  queue_of(step).drain();
  const PlannedKernel& kernel = plan().kernels[step.index];
  Device& device = resources_.program().device(plan().queues[step.queue].device);
  for (std::size_t index = 0; index < kernel.results.size(); ++index) {
    const std::optional<Result>& result = kernel.results[index];
    if (!result) continue;
    const Tensor as_written(result->type);
    device.read(as_written.data(), action.addresses[step.reads.size() + index], as_written.bytes());
    const Tensor in_order(result->type);
    copy_strided(result->type, as_written.data(), result->strides, in_order.data(), row_major(in_order.shape()));
    observer(kernel, result->name, in_order);
    copy_strided(result->type, in_order.data(), row_major(in_order.shape()), as_written.data(), result->strides);
    device.write(action.addresses[step.reads.size() + index], as_written.data(), as_written.bytes());
  }
}

void BoundPlan::time(const Action& action, const StepTimeCallback& on_step_time) const {
  const Step& step = plan().steps[action.step];
  Queue& queue = queue_of(step);
  const auto start = std::chrono::steady_clock::now();
  issue(action);
  queue.drain();
  const std::chrono::duration<double, std::milli> taken = std::chrono::steady_clock::now() - start;
  if (step.kind == Step::Kind::launch || step.kind == Step::Kind::copy) on_step_time(plan(), step, taken.count());
}

BoundPlan::Captures* BoundPlan::find_captures() {
  const auto found = std::ranges::find(captures_, held_, &Captures::held);
  if (found == captures_.end()) return nullptr;
  captures_.splice(captures_.begin(), captures_, found);
  return &captures_.front();
}

void BoundPlan::capture() {
  constexpr std::size_t most_captures = 64;
  if (!has_run_ || failures_left_ == 0 || plan().segments.empty()) return;
  if (find_captures() == nullptr)
    captures_.push_front({held_, std::vector<std::function<void()>>(plan().segments.size())});
  if (captures_.size() > most_captures) captures_.pop_back();
  Captures& captures = captures_.front();
  if (std::exchange(captures.is_complete, true)) return;
  for (std::size_t index = 0; index < captures.replays.size(); ++index) {
    std::function<void()>& replay = captures.replays[index];
    if (replay) continue;
    const auto steps = std::span(steps_).subspan(plan().segments[index].first_step, plan().segments[index].step_count);
    try {
      replay = queue_of(plan().steps[steps.front().step]).capture([&] {
        for (const Action& action : steps) issue(action);
      });
      if (replay) ++resources_.program().captured_graphs;
    } catch (const Error& error) {  // If the capture is not the cause, the next run will meet the failure too.
      captures.is_complete = false;
      resources_.program().note_fallback("a CUDA graph could not be captured: " + error.cause());
    }
  }
  if (!captures.is_complete) --failures_left_;
  list_actions(captures);
}

void BoundPlan::capture_for_any_tensors() {
  if (!has_run_) return;
  keep_segments_in_arena();
  capture();
}

void BoundPlan::list_actions(Captures& captures) {
  std::vector<Action> actions;
  std::size_t next = 0;
  const auto keep_steps_until = [&](std::size_t end) {
    for (; next < end; ++next) actions.push_back({std::cref(steps_[next].issue), steps_[next].addresses, next});
  };
  for (std::size_t index = 0; index < captures.replays.size(); ++index) {
    if (!captures.replays[index]) continue;
    keep_steps_until(plan().segments[index].first_step);
    actions.push_back({[&replay = captures.replays[index]](Addresses) { replay(); }, {}, next});
    next += plan().segments[index].step_count;
  }
  keep_steps_until(steps_.size());
  captures.actions = std::move(actions);
}

}  // namespace tandem
