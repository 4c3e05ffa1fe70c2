#include "runtime/execute/program.h"

#include <unistd.h>

#include <algorithm>
#include <functional>

#include "base/bad_argument.h"
#include "base/text.h"
#include "planner/state/joined.h"
#include "planner/symbolic/infer.h"
#include "runtime/auto_place/auto_place.h"
#include "runtime/compile/batching.h"
#include "runtime/compile/detach.h"
#include "runtime/compile/guessed_plan.h"
#include "runtime/compile/output_specs.h"
#include "runtime/execute/sample_run.h"
#include "runtime/execute/weights/weight_loader.h"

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

// Each shape of a request comes in batches of several sizes.
std::size_t shapes_to_keep(const Compiler& compiler) {
  constexpr int usual_sizes = 6;
  return most_cached_plans * (compiler.graph().state ? 1 : std::clamp(compiler.options().max_batch, 1, usual_sizes));
}

Compiler compile_to_keep(Graph graph, const Options& options) {
  Compiler compiler = compile_to_run(with_sample(std::move(graph), options), options);
  compiler.detach_from_files();
  return compiler;
}

}  // namespace

Program::Program(Graph graph, const Options& options, const std::string& path)
    : Program(compile_to_keep(std::move(graph), options), open_device, nullptr, path) {}

Program::Program(Compiler compiler, const Opener& open, const Program* original)
    : Program(std::move(compiler), open, original, std::nullopt) {}

Program::Program(Compiler compiler, const Opener& open, const Program* original, const std::optional<std::string>& path)
    : original_(original != nullptr ? *original : *this),
      compiler_(std::move(compiler)),
      devices_(original != nullptr ? original->devices_ : decltype(devices_)()),
      weights_(original != nullptr ? original->weights_ : std::make_shared<WeightStore>()),
      plans_(compiler_.staging().stages.size(), shapes_to_keep(compiler_)) {
  const Graph& placed = compiler_.graph();
  for (const ValueId output : placed.outputs) output_names_.push_back(placed.values[output].name);
  inputs_ = placed.input_specs;
  if (placed.state) {
    inputs_.resize(placed.state->caller_inputs);
    output_names_.resize(placed.state->caller_outputs);
  }
  open_devices(open);
  if (original != nullptr) return;
  if (placed.state && placed.state->prelude)
    prelude_ = std::make_shared<const Program>(Compiler(*placed.state->prelude, {.threads = 1}));
  load_first_weights(path);
  if (compiler_.prompt_placement) add_prompt_variant(open);
  allow_batches();
  load_notes_ = compiler_.placement().notes;
  load_notes_.insert(load_notes_.end(), fallbacks_.begin(), fallbacks_.end());
}

// A search is not repeated: each node stays where it is, and one that was folded goes to the fallback device.
std::shared_ptr<const Program> Program::variant(const std::vector<std::string>& optional_inputs) const {
  constexpr std::size_t most_variants = 16;
  std::unique_lock lock(variants_mutex_);
  if (const auto known = variants_.find(optional_inputs); known != variants_.end()) return known->second;
  lock.unlock();
  const Graph& own = compiler_.graph();
  Graph graph = located([&] { return own.source; }, [&] { return own.with_inputs(optional_inputs); });
  AutoChoices choices;
  for (const NodePlacement& placed : compiler_.placement().nodes) {
    if (compiler_.options().place_auto) choices.push_back(placed.folded ? std::nullopt : std::optional(placed));
  }
  const auto made =
      std::make_shared<const Program>(Compiler(std::move(graph), compiler_.options(), choices), open_device, this);
  lock.lock();
  if (variants_.size() == most_variants) variants_.erase(variants_.begin());
  return variants_.try_emplace(optional_inputs, made).first->second;
}

std::shared_ptr<const Program> Program::variant_for_states(std::size_t count) const {
  std::unique_lock lock(variants_mutex_);
  if (const auto known = state_variants_.find(count); known != state_variants_.end()) return known->second;
  lock.unlock();
  const auto made = std::make_shared<const Program>(compiler_.for_states(count), open_device, this);
  lock.lock();
  return state_variants_.try_emplace(count, made).first->second;
}

void Program::allow_batches() {
  check_batch_axes(compiler_, [this] { return outputs(); });
  if (compiler_.options().max_batch == 1) return;
  if (const std::optional<std::string> obstacle = obstacle_to_batches(compiler_))
    return note_fallback("requests are not joined, because " + *obstacle);
  if (compiler_.graph().state) shared_axes_ = tandem::shared_axes(compiler_.graph());
  joins_requests = true;
}

// Streamed weights are a second, page-locked copy of those that the CPU uses.
void Program::add_prompt_variant(const Opener& open) {
  const auto memory =
      static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  if (const std::size_t bytes = compiler_.prompt_placement->streamed_bytes; bytes > memory / 3) {
    return note_fallback(concat("long prompts stream no weights, because a second copy of ", bytes,
                                " bytes would crowd the host's memory"));
  }
  prompt_variant_ =
      std::make_shared<const Program>(compiler_.with_choices(compiler_.prompt_placement->choices), open, this);
}

std::shared_ptr<const Program> Program::variant_for_prompt(std::int64_t tokens) const {
  return prompt_variant_ && tokens >= compiler_.prompt_placement->least_tokens ? prompt_variant_ : nullptr;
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
  plans_.evict_if([&](const auto& loaded) { return loaded->plan == plan.plan; });
  plan.evict();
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

void Program::load_first_weights(const std::optional<std::string>& path) {
  SavedPack saved(path.value_or(""));
  if (compiler_.has_fixed_inputs()) {
    fixed_plan_ = path && compiler_.needs_one_plan() ? load_only_plan(plan_fixed_shapes(), saved)
                                                     : load(plan_fixed_shapes(), &saved);
    plans_.add(0, fixed_plan_);
  } else {
    preload_weights(saved);
  }
  if (const std::optional<std::string> note = saved.note()) note_fallback(*note);
}

// Its weights are packed straight from the user's files, and their originals are not kept.
std::shared_ptr<const LoadedPlan> Program::load_only_plan(Plan plan, SavedPack& saved) {
  const std::vector<Tensor*> spent = detach_unless_spent(compiler_.constants(), plan.weights);
  std::vector<Memory> weights = load(plan.weights, &saved);
  for (const Weight& weight : plan.weights) {
    if (weight.packing.fill) weights_->drop_sources(weight);
  }
  discard_constants(spent);
  return with_weights(std::move(plan), std::move(weights));
}

// So that the first run need not pack them.
void Program::preload_weights(SavedPack& saved) {
  std::optional<GuessedPlan> guess = guess_plan(compiler_);
  if (!guess) return;
  if (guess->is_worth_keeping) return plans_.add(0, load(std::move(guess->plan), &saved));
  preloaded_ = load(guess->lasting_weights, &saved);
}

void Program::with_room_for_state(const DeviceBytes& bytes, const std::function<void()>& allocate) const {
  const DeviceBytes& budgets = compiler_.budgets();
  if (std::ranges::none_of(bytes, [&](const auto& entry) { return budgets.contains(entry.first); })) return allocate();
  const std::scoped_lock lock(budget_mutex_);
  const bool fits = std::ranges::all_of(bytes, [&](const auto& entry) {
    return !budgets.contains(entry.first) ||
           counted_device(entry.first)->used() + entry.second <= budgets.at(entry.first);
  });
  if (!fits || plans_made == 0) {
    MemoryInUse in_use = memory_in_use({.eviction = MemoryRequest::Eviction::all});
    in_use.has_buffer.assign(compiler_.staging().stages.front().outputs.size(), true);
    for (const auto& [device, more] : bytes) in_use.taken[device] += more;
    try {
      compiler_.plan_from_host({}, in_use);
    } catch (const OverBudget& error) {
      throw Error({error.code(), error.where(), "there is no room for another state: " + error.cause(),
                   "free a state, call release_memory on idle Sessions, lower --capacity, or " + error.mend()});
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // The model refuses the typical shapes, so only a run can tell.
    }
  }
  if (!fits) evict_all_but(nullptr);
  allocate();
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
  if (outputs_.empty()) outputs_ = describe_outputs(compiler_, fixed_plan_ ? fixed_plan_->plan.get() : nullptr);
  return outputs_;
}

// An absent device is reported at the first node that needs it.
void Program::open_devices(const Opener& open) {
  const auto open_counted = [&, &budgets = compiler_.budgets()](DeviceId id) {
    const auto budget = budgets.contains(id) ? std::optional(budgets.at(id)) : std::nullopt;
    return std::make_shared<CountedDevice>(open(id, compiler_.options()), budget);
  };
  const Graph& graph = compiler_.graph();
  if (devices_.empty()) devices_[host_device] = open_counted(host_device);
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
  check_count(outputs.size(), compiler_.graph().outputs.size(), "outputs");
}

void Program::check_caller(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  check_count(inputs.size(), inputs_.size(), "inputs");
  check_count(outputs.size(), output_names_.size(), "outputs");
  check_types(inputs, outputs);
}

void Program::check_types(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  const auto check_device = [&](const Tensor& tensor, const auto& where) {
    if (devices_.contains(tensor.device())) return;
    throw bad_argument(where(), concat("it is on ", tensor.device(), ", which the model does not use"),
                       "give a tensor on the host, or on one of the model's devices");
  };
  const std::vector<InputSpec>& specs = compiler_.graph().input_specs;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const InputSpec& spec = specs[index];
    const Tensor& input = inputs[index];
    const auto where = [&] { return concat("input ", quote(spec.name)); };
    if (!input) throw bad_argument(where(), "it is missing", concat("give a tensor of ", spec));
    if (input.dtype() != spec.dtype && !compiler_.state_at(index)) {
      throw bad_argument(where(), concat("it is ", input.type(), ", but the model takes ", spec),
                         concat("convert it to ", spec.dtype));
    }
    check_device(input, where);
    check_shape(spec, input.shape());
  }
  for (std::size_t index = 0; index < output_names_.size(); ++index) {
    check_device(outputs[index], [&] { return concat("output ", quote(output_names_[index])); });
  }
}

std::shared_ptr<const LoadedPlan> Program::plan_for(std::size_t stage, Tensors inputs,
                                                    std::span<const DeviceId> output_devices,
                                                    const MemoryRequest& request) const {
  using Eviction = MemoryRequest::Eviction;
  const bool accepts_resized = request.eviction == Eviction::none && !request.is_observed;
  if (request.eviction == Eviction::none) {
    if (auto cached = plans_.find(stage, inputs, output_devices, accepts_resized)) return cached;
  }
  const std::vector<Binding> bindings = bindings_of(inputs, compiler_.staging().stages[stage]);
  if (auto resized = accepts_resized ? resized_plan(stage, bindings, output_devices, request) : nullptr) return resized;

  std::unique_lock lock(original_.budget_mutex_, std::defer_lock);
  if (!compiler_.budgets().empty()) {
    lock.lock();
    original_.still_needed_.clear();
  }
  if (auto cached = request.eviction == Eviction::all ? nullptr : plans_.find(stage, inputs, output_devices, false)) {
    if (request.eviction == Eviction::others) evict_all_but(cached.get());
    return cached;
  }
  Plan plan = compiler_.plan_range(bindings, output_devices, stage, memory_in_use(request));
  insist_on_room(plan, request);
  ++plans_made;
  std::vector<std::shared_ptr<void>> still_needed;
  if (request.eviction != Eviction::none) {
    for (const Weight& weight : plan.weights)
      original_.still_needed_.push_back(weights_->find(weight, weight.streamed));
    evict_all_but(nullptr);
    still_needed.swap(original_.still_needed_);
  }
  const std::shared_ptr<const LoadedPlan> loaded = load(std::move(plan));
  plans_.add(stage, loaded);
  if (lock && compiler_.graph().state && !compiler_.budgets().contains(host_device)) {
    for (std::size_t index = 0; index < loaded->weights.size(); ++index) {
      const Weight& weight = loaded->plan->weights[index];
      if (weight.home().is_host() && weight.variable == no_variable)
        original_.host_weights_.insert(loaded->weights[index]);
    }
  }
  const std::scoped_lock preloaded_lock(preloaded_mutex_);
  preloaded_.clear();
  return loaded;
}

// Otherwise a prompt's large arena would make every later token stream weights. MemoryRetry then evicts the others.
void Program::insist_on_room(const Plan& plan, const MemoryRequest& request) const {
  if (!compiler_.graph().state || request.eviction != MemoryRequest::Eviction::none ||
      compiler_.staging().stages.size() > 1)
    return;
  for (const Weight& weight : plan.weights) {
    if (!weight.streamed || weights_->bytes_on(weight.device) + bytes_on(request.arenas, weight.device) == 0) continue;
    throw Error({ErrorCode::out_of_memory, compiler_.graph().source, "earlier plans leave too little room",
                 "raise the budget"});
  }
}

std::shared_ptr<const LoadedPlan> Program::resized_plan(std::size_t stage, const std::vector<Binding>& inputs,
                                                        std::span<const DeviceId> output_devices,
                                                        const MemoryRequest& request) const {
  const MemoryInUse in_use = memory_in_use(request);
  for (const std::shared_ptr<const LoadedPlan>& base : plans_.ranges(stage)) {
    if (is_outdated(*base) || !std::ranges::equal(output_devices, base->plan->outputs, {}, {}, &Binding::device))
      continue;
    std::optional<Resizing> resizing = compiler_.resize(*base->plan, inputs, stage, in_use);
    std::optional<LoadedPlan::Hold> held = resizing ? base->hold() : std::nullopt;
    if (!held) continue;
    std::vector<Memory> weights = base->weights;
    held.reset();
    for (const auto& [index, weight] : resizing->weights) weights[index] = load({&weight, 1}).front();
    const auto loaded = std::make_shared<LoadedPlan>(base->plan, std::move(weights), eviction_lock(), base->revision,
                                                     std::move(resizing));
    plans_.add(stage, loaded, base.get());
    return loaded;
  }
  return nullptr;
}

std::vector<Binding> Program::foresee_outputs(std::size_t stage, Tensors inputs,
                                              std::span<const DeviceId> output_devices) const {
  if (plans_.find(stage, inputs, output_devices, true)) return {};
  const Stage& part = compiler_.staging().stages[stage];
  std::vector<Binding> outputs;
  for (const auto& info :
       symbolic::infer_outputs(part.graph, compiler_.evaluator(), bindings_of(inputs, part)).outputs) {
    const std::optional<TensorType> type = info.fixed_type();
    outputs.push_back(type ? Binding{*type, host_device} : absent_binding(host_device));
  }
  return outputs;
}

void Program::forget_plans(const std::function<bool(const PlanSizes&)>& is_unwanted) const {
  plans_.evict_if([&](const auto& loaded) { return loaded.use_count() == 1 && is_unwanted(loaded->sizes()); });
}

MemoryInUse Program::memory_in_use(const MemoryRequest& request) const {
  MemoryInUse in_use{
      .taken = request.workspaces, .arenas = request.arenas, .has_buffer = request.has_buffer, .has_states = true};
  const bool keeps_weights = request.eviction == MemoryRequest::Eviction::none;
  if (keeps_weights)
    in_use.has = [this](const Weight& weight, bool streamed) { return weights_->find(weight, streamed) != nullptr; };
  for (const auto& [id, bytes] : compiler_.budgets()) {
    if (!devices_.contains(id)) continue;
    const std::size_t reusable = bytes_on(request.arenas, id) + bytes_on(request.carried, id);
    in_use.taken[id] += counted_device(id)->used() - reusable - (keeps_weights ? 0 : weights_->bytes_on(id));
  }
  return in_use;
}

void Program::evict_all_but(const LoadedPlan* kept) const {
  const auto is_other = [&](const auto& plan) { return plan.get() != kept; };
  std::unique_lock lock(original_.variants_mutex_);
  const auto variants = original_.variants_;
  const auto state_variants = original_.state_variants_;
  lock.unlock();
  plans_.evict_if(is_other);
  original_.plans_.evict_if(is_other);
  if (original_.prompt_variant_) original_.prompt_variant_->plans_.evict_if(is_other);
  for (const auto& [names, variant] : variants) variant->plans_.evict_if(is_other);
  for (const auto& [count, variant] : state_variants) variant->plans_.evict_if(is_other);
}

std::vector<Memory> Program::load(std::span<const Weight> weights, SavedPack* saved) const {
  return WeightLoader{*weights_, devices_, compiler_.graph().source, thread_count(compiler_.options()), saved}.load(
      weights);
}

std::shared_ptr<LoadedPlan::EvictionLock> Program::eviction_lock() const {
  return compiler_.budgets().empty() ? nullptr : std::make_shared<LoadedPlan::EvictionLock>();
}

std::shared_ptr<const LoadedPlan> Program::load(Plan plan, SavedPack* saved) const {
  std::vector<Memory> weights = load(plan.weights, saved);
  return with_weights(std::move(plan), std::move(weights));
}

std::shared_ptr<const LoadedPlan> Program::with_weights(Plan plan, std::vector<Memory> weights) const {
  for (const std::string& note : plan.notes) note_fallback(note);
  return std::make_shared<LoadedPlan>(std::make_shared<Plan>(std::move(plan)), std::move(weights), eviction_lock(),
                                      revision());
}

}  // namespace tandem
