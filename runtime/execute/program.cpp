#include "runtime/execute/program.h"

#include <algorithm>

#include "base/bad_argument.h"
#include "base/text.h"
#include "planner/symbolic/infer.h"
#include "runtime/auto_place/auto_place.h"
#include "runtime/compile/output_specs.h"

namespace tandem {
namespace {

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

std::vector<Binding> bindings_of(Tensors inputs, const Stage& stage) {
  std::vector<Binding> bindings;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    bindings.push_back(binding_of(*inputs[index], stage.inputs[index]));
  }
  return bindings;
}

Compiler compile_to_keep(Graph graph, const Options& options) {
  Compiler compiler = compile_to_run(std::move(graph), options);
  compiler.detach_from_files();
  return compiler;
}

}  // namespace

Program::Program(Graph graph, const Options& options) : Program(compile_to_keep(std::move(graph), options)) {}

Program::Program(Compiler compiler, const Opener& open)
    : compiler_(std::move(compiler)), plans_(compiler_.staging().stages.size()) {
  const Graph& placed = compiler_.graph();
  for (const ValueId output : placed.outputs) output_names_.push_back(placed.values[output].name);
  open_devices(open);
  if (std::ranges::all_of(placed.input_specs, [](const InputSpec& spec) { return fixed_type(spec).has_value(); })) {
    fixed_plan_ = plans_.front().emplace_back(load(plan_fixed_shapes()));
  }
  load_notes_ = compiler_.placement().notes;
  load_notes_.insert(load_notes_.end(), fallbacks_.begin(), fallbacks_.end());
}

std::vector<std::string> Program::fallbacks() const {
  const std::scoped_lock lock(fallbacks_mutex_);
  return fallbacks_;
}

void Program::note_fallback(const std::string& note) const {
  constexpr std::size_t most_notes = 100;  // Each new shape may bring one.
  const std::scoped_lock lock(fallbacks_mutex_);
  if (fallbacks_.size() < most_notes && std::ranges::count(fallbacks_, note) == 0) fallbacks_.push_back(note);
}

int Program::revision() const {
  int sum = 0;
  for (const auto& [id, device] : devices_) sum += compiler_.targets()(id).revision();
  return sum;
}

void Program::discard(const LoadedPlan& plan) const {
  const std::scoped_lock lock(mutex_);
  plan.evict();
  for (Plans& plans : plans_) plans.remove_if([&](const auto& loaded) { return loaded.get() == &plan; });
}

// First plans as if the caller gave every output a buffer. If that fails, plans without them, so that the error names
// a budget that always suffices.
Plan Program::plan_fixed_shapes() const {
  try {
    const std::size_t outputs = compiler_.staging().stages.front().outputs.size();
    return compiler_.plan_from_host({}, {.has_buffer = std::vector(outputs, true)});
  } catch (const OverBudget&) {
    if (!compiler_.budgets().contains(host_device)) throw;
    return compiler_.plan_from_host();
  }
}

void Program::refuse_if_inherited() const {
  if (!is_inherited_) return;
  for (const auto& [id, device] : devices_) {
    if (id.type != DeviceType::cuda) continue;
    throw Error({.code = ErrorCode::device_unavailable,
                 .where = concat(compiler_.graph().source, ", ", id),
                 .cause = "the model was loaded before this process was forked, and CUDA does not survive a fork",
                 .mend = "load GPU models only after the fork, or start the process anew, as with spawn"});
  }
}

// A GPU that is lost fails every call.
void Program::check_devices() const {
  refuse_if_inherited();
  try {
    for (const auto& [id, device] : devices_) device->make_event();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw error.within(compiler_.graph().source);
  }
}

const std::vector<OutputSpec>& Program::outputs() const {
  const std::scoped_lock lock(outputs_mutex_);
  if (outputs_.empty()) outputs_ = describe_outputs(compiler_, fixed_plan_ ? &fixed_plan_->plan : nullptr);
  return outputs_;
}

// An absent device is reported at the first node that needs it.
void Program::open_devices(const Opener& open) {
  const auto open_counted = [&, &budgets = compiler_.budgets()](DeviceId id) {
    const auto budget = budgets.contains(id) ? std::optional(budgets.at(id)) : std::nullopt;
    return std::make_shared<CountedDevice>(open(id, compiler_.options()), budget);
  };
  const Graph& graph = compiler_.graph();
  devices_[host_device] = open_counted(host_device);
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    const NodePlacement& placed = compiler_.placement().nodes[index];
    if (graph.nodes[index].is_copy() || devices_.contains(placed.device)) continue;
    devices_[placed.device] =
        located([&] { return concat(graph.locate(graph.nodes[index]), ", ", printable(placed.reason)); },
                [&] { return open_counted(placed.device); });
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
                                                    std::span<const DeviceId> output_devices,
                                                    const MemoryRequest& request) const {
  const std::scoped_lock lock(mutex_);
  auto& plans = plans_[stage];
  const auto cached = find_plan(stage, inputs, output_devices);
  if (cached != plans.end() && request.eviction != MemoryRequest::Eviction::all) {
    plans.splice(plans.begin(), plans, cached);
    if (request.eviction == MemoryRequest::Eviction::others) evict_all_but(plans.front().get());
    return plans.front();
  }
  const std::vector<Binding> bindings = bindings_of(inputs, compiler_.staging().stages[stage]);
  Plan plan = compiler_.plan(bindings, output_devices, stage, memory_in_use(request));
  std::vector<std::shared_ptr<void>> still_needed;
  if (request.eviction != MemoryRequest::Eviction::none) {
    for (const Weight& weight : plan.weights) still_needed.push_back(weights_.find(weight, weight.streamed));
    evict_all_but(nullptr);
  }
  plans.push_front(load(std::move(plan)));
  if (plans.size() > most_cached_plans) {
    plans.back()->evict();
    plans.pop_back();
  }
  return plans.front();
}

// A fork can leave an evicted plan in the list.
Program::Plans::iterator Program::find_plan(std::size_t stage, Tensors inputs,
                                            std::span<const DeviceId> output_devices) const {
  return std::ranges::find_if(
      plans_[stage], [&](const auto& plan) { return !plan->is_evicted() && plan->matches(inputs, output_devices); });
}

std::vector<Binding> Program::foresee_outputs(std::size_t stage, Tensors inputs,
                                              std::span<const DeviceId> output_devices) const {
  if (const std::scoped_lock lock(mutex_); find_plan(stage, inputs, output_devices) != plans_[stage].end()) return {};
  const Stage& part = compiler_.staging().stages[stage];
  std::vector<Binding> outputs;
  for (const auto& info :
       symbolic::infer_outputs(part.graph, compiler_.evaluator(), bindings_of(inputs, part)).outputs) {
    const std::optional<TensorType> type = info.fixed_type();
    outputs.push_back(type ? Binding{*type, host_device} : absent_binding(host_device));
  }
  return outputs;
}

// It is not worth a wait for another thread's planning.
void Program::forget_plans(const std::function<bool(const Plan&)>& is_unwanted) const {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  for (Plans& plans : plans_) {
    plans.remove_if([&](const auto& loaded) { return loaded.use_count() == 1 && is_unwanted(loaded->plan); });
  }
}

MemoryInUse Program::memory_in_use(const MemoryRequest& request) const {
  MemoryInUse in_use{.taken = request.workspaces, .arenas = request.arenas, .has_buffer = request.has_buffer};
  const bool keeps_weights = request.eviction == MemoryRequest::Eviction::none;
  if (keeps_weights)
    in_use.has = [this](const Weight& weight, bool streamed) { return weights_.find(weight, streamed) != nullptr; };
  for (const auto& [id, bytes] : compiler_.budgets()) {
    if (!devices_.contains(id)) continue;
    const std::size_t reusable = bytes_on(request.arenas, id) + bytes_on(request.carried, id);
    in_use.taken[id] += counted_device(id)->used() - reusable - (keeps_weights ? 0 : weights_.bytes_on(id));
  }
  return in_use;
}

void Program::evict_all_but(const LoadedPlan* kept) const {
  for (auto& plans : plans_) {
    for (const auto& plan : plans) {
      if (plan.get() != kept) plan->evict();
    }
    plans.remove_if([&](const auto& plan) { return plan.get() != kept; });
  }
}

std::shared_ptr<const LoadedPlan> Program::load(Plan plan) const {
  std::vector<Memory> weights;
  for (const Weight& weight : plan.weights) {
    weights.push_back(
        located([&] { return concat(compiler_.graph().source, ", weight ", quote(weight.name)); },
                [&] { return weights_.get(weight, device(weight.device), *counted_device(host_device)); }));
  }
  for (const std::string& note : plan.notes) note_fallback(note);
  auto eviction_lock = compiler_.budgets().empty() ? nullptr : std::make_shared<LoadedPlan::EvictionLock>();
  return std::make_shared<LoadedPlan>(std::move(plan), std::move(weights), std::move(eviction_lock), revision());
}

}  // namespace tandem
