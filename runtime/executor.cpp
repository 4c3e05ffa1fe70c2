#include "runtime/executor.h"

#include <algorithm>

#include "graph/text.h"

namespace tandem {
namespace {

constexpr std::size_t most_bound_plans = 8;

}  // namespace

Executor::Executor(std::shared_ptr<const Program> program)
    : program_(std::move(program)),
      resources_(*program_),
      slots_(*program_),
      plans_(program_->compiler().staging().stages.size()) {
  for (const DeviceId device : program_->compiler().placement().devices) {
    if (!device.is_host()) streams_[device] = nullptr;
  }
  if (program_->fixed_plan()) bind(0, program_->fixed_plan());
}

void Executor::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const Observer& observer,
                   const Stopwatch& stopwatch) {
  const Compiler& compiler = program_->compiler();
  const auto source = [&] { return compiler.graph().source; };
  located(source, [&] { program_->check_counts(inputs, outputs); });
  slots_.bind(inputs, outputs);
  for (std::size_t index = 0; index < plans_.size(); ++index) {
    const Stage& stage = compiler.staging().stages[index];
    const Tensors given = slots_.inputs_of(stage);
    const std::span<const DeviceId> devices = slots_.output_devices_of(stage);
    BoundPlan* plan = find_bound(index, given, devices);
    if (plan == nullptr) {
      located(source, [&] { program_->check_types(inputs, outputs); });
      plan = &bind(index, program_->plan_for(index, given, devices));
    }
    const Tensors results = slots_.outputs_of(stage, plan->loaded().plan);
    follow_streams(inputs, outputs);
    plan->run(given, results, observer, stopwatch);
  }
}

void Executor::use_stream(DeviceId device, void* stream) {
  if (!streams_.contains(device)) {
    throw Error({.code = ErrorCode::invalid_argument,
                 .where = program_->compiler().graph().source,
                 .cause = concat("a stream was given for ", device, ", which is not an accelerator of this model"),
                 .mend = "name a GPU that the model runs on"});
  }
  streams_[device] = stream;
}

// Only a device's compute queue touches the caller's memory there.
void Executor::follow_streams(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  for (const auto& [device, stream] : streams_) {
    if (std::ranges::count(inputs, device, &Tensor::device) + std::ranges::count(outputs, device, &Tensor::device) >
        0) {
      resources_.queue({device, QueueRole::compute}).follow(stream);
    }
  }
}

BoundPlan& Executor::bind(std::size_t stage, std::shared_ptr<const LoadedPlan> loaded) {
  if (!resources_.has_room_for(loaded->plan)) {
    for (std::list<BoundPlan>& plans : plans_) plans.clear();
    resources_.make_room_for(loaded->plan);
  }
  if (plans_[stage].size() == most_bound_plans) plans_[stage].pop_back();
  return plans_[stage].emplace_front(std::move(loaded), resources_);
}

BoundPlan* Executor::find_bound(std::size_t stage, Tensors inputs, std::span<const DeviceId> output_devices) {
  std::list<BoundPlan>& plans = plans_[stage];
  const auto bound =
      std::ranges::find_if(plans, [&](auto& plan) { return plan.loaded().serves(inputs, output_devices); });
  if (bound == plans.end()) return nullptr;
  plans.splice(plans.begin(), plans, bound);
  return &plans.front();
}

}  // namespace tandem
