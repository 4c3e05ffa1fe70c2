#include "runtime/executor.h"

#include <algorithm>

#include "graph/text.h"

namespace tandem {
namespace {

constexpr std::size_t most_bound_plans = 8;

}  // namespace

Executor::Executor(std::shared_ptr<const Program> program) : program_(std::move(program)), resources_(*program_) {
  for (const DeviceId device : program_->compiler().placement().devices) {
    if (!device.is_host()) streams_[device] = nullptr;
  }
  if (program_->fixed_plan()) bind(program_->fixed_plan());
}

void Executor::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const Observer& observer) {
  BoundPlan& plan = plan_for(inputs, outputs);
  prepare_outputs(plan.loaded().plan, outputs);
  refuse_overlaps(inputs, outputs);
  follow_streams(inputs, outputs);
  plan.run(inputs, outputs, observer);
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

BoundPlan& Executor::bind(std::shared_ptr<const LoadedPlan> loaded) {
  if (!resources_.has_room_for(loaded->plan)) {
    plans_.clear();
    resources_.make_room_for(loaded->plan);
  }
  if (plans_.size() == most_bound_plans) plans_.pop_back();
  return plans_.emplace_front(std::move(loaded), resources_);
}

BoundPlan& Executor::plan_for(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  const auto bound = std::ranges::find_if(plans_, [&](auto& plan) { return plan.loaded().serves(inputs, outputs); });
  if (bound == plans_.end()) return bind(program_->plan_for(inputs, outputs));
  plans_.splice(plans_.begin(), plans_, bound);
  return plans_.front();
}

void Executor::prepare_outputs(const Plan& plan, std::span<Tensor> outputs) const {
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    const TensorType& type = plan.outputs[index].type;
    if (!outputs[index]) outputs[index] = Tensor(type);
    if (outputs[index].type() == type) continue;
    throw bad_argument(plan.inputs.size() + index,
                       concat("it is ", outputs[index].type(), ", but the result is ", type),
                       "give a tensor of that type, or a default-constructed one");
  }
}

// Inputs may share memory with each other; an output shares it with nothing.
void Executor::refuse_overlaps(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  extents_.clear();
  for (std::size_t argument = 0; argument < inputs.size() + outputs.size(); ++argument) {
    const Tensor& tensor = argument < inputs.size() ? inputs[argument] : outputs[argument - inputs.size()];
    const auto begin = reinterpret_cast<std::uintptr_t>(tensor.data());
    if (const std::size_t bytes = tensor.bytes(); bytes > 0) extents_.push_back({begin, begin + bytes, argument});
  }
  std::ranges::sort(extents_, {}, &Extent::begin);
  const Extent* furthest = nullptr;
  for (const Extent& extent : extents_) {
    if (furthest != nullptr && extent.begin < furthest->end) {
      const auto [other, output] = std::minmax(extent.argument, furthest->argument);
      if (output >= inputs.size()) {
        throw bad_argument(output, concat("its memory overlaps that of ", name_of(other)), "give it memory of its own");
      }
    }
    if (furthest == nullptr || extent.end > furthest->end) furthest = &extent;
  }
}

Error Executor::bad_argument(std::size_t argument, std::string cause, std::string mend) const {
  return Error({ErrorCode::invalid_argument, name_of(argument), std::move(cause), std::move(mend)})
      .within(program_->compiler().graph().source);
}

std::string Executor::name_of(std::size_t argument) const {
  const std::vector<InputSpec>& inputs = program_->compiler().graph().input_specs;
  if (argument < inputs.size()) return concat("input ", quote(inputs[argument].name));
  return concat("output ", quote(program_->output_names()[argument - inputs.size()]));
}

}  // namespace tandem
