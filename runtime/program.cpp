#include "runtime/program.h"

#include <algorithm>

#include "graph/text.h"
#include "kernels/registry.h"

namespace tandem {
namespace {

constexpr std::size_t most_cached_plans = 16;

Error bad_argument(std::string where, std::string cause, std::string mend) {
  return Error({ErrorCode::invalid_argument, std::move(where), std::move(cause), std::move(mend)});
}

void check_count(std::size_t given, std::size_t wanted, std::string_view noun) {
  if (given == wanted) return;
  throw bad_argument("", concat("the number of ", noun, " is ", given, ", but the model has ", wanted),
                     "give one tensor for each, in the model's order");
}

}  // namespace

bool LoadedPlan::serves(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  const auto fits = [](const Tensor& tensor, const Binding& binding) {
    return tensor && tensor.type() == binding.type && tensor.device() == binding.device;
  };
  return std::ranges::equal(inputs, plan.inputs, fits) &&
         std::ranges::equal(outputs, plan.outputs, {}, &Tensor::device, &Binding::device);
}

Program::Program(Graph graph, const Options& options) : compiler_(std::move(graph), options) {
  const Graph& placed = compiler_.graph();
  for (const ValueId output : placed.outputs) output_names_.push_back(placed.values[output].name);
  open_devices(options);
  if (std::ranges::all_of(placed.input_specs, [](const InputSpec& spec) { return fixed_type(spec).has_value(); })) {
    fixed_plan_ = plans_.emplace_back(load(compiler_.plan(compiler_.host_inputs())));
  }
}

// An absent device is reported at the first node that needs it.
void Program::open_devices(const Options& options) {
  const Graph& graph = compiler_.graph();
  devices_[host_device] = open_device(host_device, options);
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    const NodePlacement& placed = compiler_.placement().nodes[index];
    if (graph.nodes[index].is_copy() || devices_.contains(placed.device)) continue;
    devices_[placed.device] =
        located([&] { return concat(graph.locate(graph.nodes[index]), ", ", printable(placed.reason)); },
                [&] { return open_device(placed.device, options); });
  }
}

void Program::check_arguments(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  const auto check_device = [&](const Tensor& tensor, const std::string& where) {
    if (devices_.contains(tensor.device())) return;
    throw bad_argument(where, concat("it is on ", tensor.device(), ", which the model does not use"),
                       "give a tensor on the host, or on one of the model's devices");
  };
  const std::vector<InputSpec>& specs = compiler_.graph().input_specs;
  check_count(inputs.size(), specs.size(), "inputs");
  check_count(outputs.size(), output_names_.size(), "outputs");
  Shapes shapes;
  for (std::size_t index = 0; index < specs.size(); ++index) {
    const InputSpec& spec = specs[index];
    const Tensor& input = inputs[index];
    const std::string where = concat("input ", quote(spec.name));
    if (!input) throw bad_argument(where, "it is missing", concat("give a tensor of ", spec));
    if (input.dtype() != spec.dtype) {
      throw bad_argument(where, concat("it is ", input.type(), ", but the model takes ", spec),
                         concat("convert it to ", spec.dtype));
    }
    check_device(input, where);
    shapes[spec.name] = input.shape();
  }
  fix_sizes(specs, shapes);
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    check_device(outputs[index], concat("output ", quote(output_names_[index])));
  }
}

std::shared_ptr<const LoadedPlan> Program::plan_for(std::span<const Tensor> inputs,
                                                    std::span<const Tensor> outputs) const {
  located([&] { return compiler_.graph().source; }, [&] { check_arguments(inputs, outputs); });
  const std::scoped_lock lock(mutex_);
  const auto cached = std::ranges::find_if(plans_, [&](const auto& plan) { return plan->serves(inputs, outputs); });
  if (cached != plans_.end()) {
    plans_.splice(plans_.begin(), plans_, cached);
    return plans_.front();
  }
  std::vector<Binding> bindings;
  for (const Tensor& input : inputs) bindings.push_back({input.type(), input.device()});
  std::vector<DeviceId> output_devices(outputs.size());
  std::ranges::transform(outputs, output_devices.begin(), &Tensor::device);
  plans_.push_front(load(compiler_.plan(bindings, output_devices)));
  if (plans_.size() > most_cached_plans) plans_.pop_back();
  return plans_.front();
}

std::shared_ptr<const LoadedPlan> Program::load(Plan plan) const {
  std::vector<Memory> weights;
  for (const Weight& weight : plan.weights) {
    weights.push_back(located([&] { return concat(compiler_.graph().source, ", weight ", quote(weight.name)); },
                              [&] { return weights_.get(weight, device(weight.device), device(host_device)); }));
  }
  return std::make_shared<LoadedPlan>(std::move(plan), std::move(weights));
}

}  // namespace tandem
