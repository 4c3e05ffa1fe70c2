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

Binding binding_of(const Tensor& tensor, const Stage::Input& input) {
  if (!tensor) return absent_binding(host_device);
  Binding binding{tensor.type(), tensor.device()};
  if (input.decides_shapes) {
    binding.elements = Tensor(tensor.type());
    std::copy_n(tensor.data(), tensor.bytes(), binding.elements.data());
  }
  return binding;
}

}  // namespace

bool LoadedPlan::serves(Tensors inputs, std::span<const DeviceId> output_devices) const {
  const auto fits = [](const Tensor* tensor, const Binding& binding) {
    if (!*tensor || binding.absent) return !*tensor && binding.absent;
    return tensor->type() == binding.type && tensor->device() == binding.device &&
           std::equal(tensor->data(), tensor->data() + binding.elements.bytes(), binding.elements.data());
  };
  return std::ranges::equal(inputs, plan.inputs, fits) &&
         std::ranges::equal(output_devices, plan.outputs, {}, {}, &Binding::device);
}

Program::Program(Graph graph, const Options& options) : Program(Compiler(std::move(graph), options)) {}

Program::Program(Compiler compiler) : compiler_(std::move(compiler)), plans_(compiler_.staging().stages.size()) {
  const Graph& placed = compiler_.graph();
  for (const ValueId output : placed.outputs) output_names_.push_back(placed.values[output].name);
  open_devices(compiler_.options());
  if (std::ranges::all_of(placed.input_specs, [](const InputSpec& spec) { return fixed_type(spec).has_value(); })) {
    fixed_plan_ = plans_.front().emplace_back(load(compiler_.plan_from_host()));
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

void Program::check_counts(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  check_count(inputs.size(), compiler_.graph().inputs.size(), "inputs");
  check_count(outputs.size(), output_names_.size(), "outputs");
}

void Program::check_types(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  const auto check_device = [&](const Tensor& tensor, const std::string& where) {
    if (devices_.contains(tensor.device())) return;
    throw bad_argument(where, concat("it is on ", tensor.device(), ", which the model does not use"),
                       "give a tensor on the host, or on one of the model's devices");
  };
  const std::vector<InputSpec>& specs = compiler_.graph().input_specs;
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

std::shared_ptr<const LoadedPlan> Program::plan_for(std::size_t stage, Tensors inputs,
                                                    std::span<const DeviceId> output_devices) const {
  const std::scoped_lock lock(mutex_);
  auto& plans = plans_[stage];
  const auto cached =
      std::ranges::find_if(plans, [&](const auto& plan) { return plan->serves(inputs, output_devices); });
  if (cached != plans.end()) {
    plans.splice(plans.begin(), plans, cached);
    return plans.front();
  }
  std::vector<Binding> bindings;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    bindings.push_back(binding_of(*inputs[index], compiler_.staging().stages[stage].inputs[index]));
  }
  plans.push_front(load(compiler_.plan(bindings, output_devices, stage)));
  if (plans.size() > most_cached_plans) plans.pop_back();
  return plans.front();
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
