#include "runtime/compile/compiler.h"

#include <algorithm>
#include <mutex>

#include "base/text.h"
#include "kernels/registry.h"
#include "planner/joined_plan.h"
#include "planner/memory/range_layout.h"
#include "planner/memory/storage.h"
#include "planner/placement/precompile.h"
#include "planner/placement/tables.h"
#include "planner/rewrite/attention_guards.h"
#include "planner/rewrite/attention_padding.h"
#include "planner/rewrite/fusion/chains.h"
#include "planner/rewrite/fusion/graphs.h"
#include "planner/rewrite/fusion/pool_first.h"
#include "planner/rewrite/fusion/rectified.h"
#include "planner/rewrite/fusion/shuffles.h"
#include "planner/rewrite/fusion/split_filters.h"
#include "planner/rewrite/join_products.h"
#include "planner/rewrite/precision.h"
#include "planner/rewrite/quantized/quantized.h"
#include "planner/rewrite/recognize.h"
#include "planner/rewrite/share.h"
#include "planner/rewrite/specialize.h"
#include "planner/rewrite/state_attention.h"
#include "planner/rewrite/state_updates.h"
#include "planner/schedule/lower.h"
#include "planner/sizes/size_tracer.h"
#include "planner/state/joined.h"
#include "planner/verify/verifier.h"
#include "report/summary.h"
#include "runtime/compile/cost_model.h"
#include "runtime/compile/detach.h"

namespace tandem {
namespace {

// Describes each device when it is first asked about.
Targets cached_targets(const Options& options) {
  struct Cache {
    std::mutex mutex;
    std::map<DeviceId, std::shared_ptr<const Target>> targets;
  };
  return [options, cache = std::make_shared<Cache>()](DeviceId id) -> const Target& {
    const std::scoped_lock lock(cache->mutex);
    std::shared_ptr<const Target>& target = cache->targets[id];
    if (!target) target = describe_device(id, options);
    return *target;
  };
}

void discard_storage_ids(Graph& graph) {
  for (Value& value : graph.values) value.storage_id.reset();
}

// The loader has already copied the weights of such code to aligned memory, so they need no detaching.
bool has_precompiled_host_code(const Graph& graph, const Placement& placement) {
  for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
    const Operator& op = *graph.nodes[index].op;
    if (op.own_kernel && !op.custom && placement.nodes[index].device.is_host()) return true;
  }
  return false;
}

std::vector<InputSpec> with_sizes(const Graph& graph, const Shapes& shapes) {
  return located([&] { return graph.source; }, [&] { return fix_sizes(graph.input_specs, shapes); });
}

}  // namespace

Compiler::Compiler(Graph graph, const Options& options) : Compiler(std::move(graph), options, {}) {
  if (options.place_auto) throw Error({.code = ErrorCode::internal, .cause = "--place auto needs a search's choices"});
}

Compiler::Compiler(Graph graph, const Options& options, const AutoChoices& choices, Targets targets)
    : graph_(std::move(graph)),
      options_(options),
      folding_limit_(graph_),
      budgets_(budgets_of(options)),
      evaluate_(make_evaluator(options)),
      targets_(targets ? std::move(targets) : cached_targets(options)),
      placement_(place(graph_, options, targets_, choices)) {
  graph_.input_specs = with_sizes(graph_, options.shapes);
  options_.sample_inputs.clear();
  options_.shapes.clear();  // Fixed sizes have lost their names, so these options would no longer suit this graph.
  for (const InputSpec& spec : options.shapes.empty() ? std::span<InputSpec>() : graph_.input_specs) {
    if (const std::optional<TensorType> type = fixed_type(spec)) options_.shapes[spec.name] = type->shape;
  }
  if (options.storage == Storage::keep && !placement_.as_in_file && has_storage_ids(graph_)) {
    placement_.notes.emplace_back(
        "the file's storage ids are discarded, because the placement differs from the file's");
  }
  if (options.storage == Storage::replan || !placement_.as_in_file) discard_storage_ids(graph_);
  order_by_storage(graph_, placement_);  // Only to check the ids.
  fold_constants(graph_, placement_, targets_, evaluate_, put_away);
  place_tables(graph_, targets_, placement_);
  staging_ = cut_into_stages(graph_, placement_);
}

Compiler Compiler::with_choices(const AutoChoices& choices) const {
  Compiler other(graph_, options_, choices, targets_);
  other.costs_ = costs_;
  return other;
}

Compiler Compiler::with_threads(int threads) const {
  Compiler other = *this;
  other.options_.threads = threads;
  other.targets_ = cached_targets(other.options_);
  return other;
}

Compiler Compiler::for_states(std::size_t count) const {
  JoinedGraph joined = join_states(graph_, placement_, evaluate_, count);
  Options options = options_;
  options.place.clear();
  options.remap.clear();
  options.shapes.clear();
  Compiler other(std::move(joined.graph), options, joined.choices, targets_);
  other.costs_ = costs_;
  other.fold_cache_ = fold_cache_;
  return other;
}

void Compiler::detach_from_files() {
  costs_ = costs();
  if (has_precompiled_host_code(graph_, placement_)) return;
  std::vector<Tensor*> moved = constants();
  if (needs_one_plan()) std::erase_if(moved, [](const Tensor* constant) { return may_be_spent(*constant); });
  detach_constants(std::move(moved));
}

// An accelerator may withdraw a kernel, and a budget may evict a plan.
bool Compiler::needs_one_plan() const {
  return staging_.stages.size() == 1 && !has_free_sizes(0) && !graph_.state && graph_.optional_inputs.empty() &&
         graph_.own_operators.empty() && budgets_.empty() && has_fixed_inputs() &&
         std::ranges::all_of(placement_.devices, &DeviceId::is_host);
}

std::vector<Tensor*> Compiler::constants() {
  std::vector<Tensor*> constants;
  const auto add_those_of = [&](Graph& graph) {
    for (Value& value : graph.values) {
      if (value.constant) constants.push_back(&value.constant);
    }
  };
  add_those_of(graph_);
  for (Stage& stage : staging_.stages) add_those_of(stage.graph);
  return constants;
}

CostModel Compiler::costs() const { return costs_ ? *costs_ : cost_model(options_, targets_); }

std::vector<Binding> Compiler::host_inputs(const Shapes& shapes) const {
  std::vector<Binding> inputs;
  const std::vector<InputSpec> specs = with_sizes(graph_, shapes);
  if (graph_.state) {
    for (TensorType& type : typical_types(graph_, specs))
      inputs.push_back({std::move(type), device_of(static_cast<int>(inputs.size()))});
    return inputs;
  }
  for (const InputSpec& spec : specs) {
    const std::optional<TensorType> type = fixed_type(spec);
    if (!type) {
      throw Error({.code = ErrorCode::invalid_argument,
                   .where = concat(graph_.source, ", input ", quote(spec.name)),
                   .cause = concat("a plan needs every size, but this input is ", spec),
                   .mend = "give the sizes of a typical run, as with " + shape_options_for(specs)});
    }
    inputs.push_back({*type, host_device});
  }
  return inputs;
}

DeviceBytes Compiler::state_bytes(const Shapes& shapes) const {
  DeviceBytes bytes;
  if (!graph_.state) return bytes;
  const std::vector<TensorType> types = typical_types(graph_, with_sizes(graph_, shapes));
  for (std::size_t index = 0; index < staging_.state_devices.size(); ++index) {
    const StateTensor& tensor = graph_.state->tensors[index];
    bytes[staging_.state_devices[index]] += capacity_bytes(graph_, tensor, types[tensor.input]) * tensor.copies();
  }
  return bytes;
}

bool Compiler::has_fixed_inputs() const {
  return std::ranges::all_of(graph_.input_specs, [](const InputSpec& spec) { return fixed_type(spec).has_value(); });
}

bool Compiler::has_free_sizes(std::size_t stage) const { return has_free_sizes(staging_.stages[stage]); }

bool Compiler::has_free_sizes(const Stage& stage) const {
  const auto is_fixed = [&](const Stage::Input& input) {
    return !input.decides_shapes && input.slot < std::ssize(graph_.inputs) &&
           fixed_type(graph_.input_specs[input.slot]);
  };
  return !std::ranges::all_of(stage.inputs, is_fixed);
}

Folding Compiler::folding() const {
  const auto budget = budgets_.find(host_device);
  return {&targets_, &evaluate_, budget == budgets_.end() ? folding_limit_ : folding_limit_.within(budget->second),
          fold_cache_.get()};
}

std::string Compiler::locate(std::size_t stage) const {
  return staging_.stages.size() == 1 ? graph_.source : concat(graph_.source, ", stage ", stage);
}

TypedGraph Compiler::specialize(const Stage& stage, const std::vector<Binding>& inputs, bool traces) const {
  return tandem::specialize(stage.graph, stage.placement, order_by_storage(stage.graph, stage.placement), inputs,
                            folding(), has_free_sizes(stage) ? FreeSizes{true, traces, lengths_vary_} : FreeSizes(),
                            stage.states);
}

Plan Compiler::plan(const std::vector<Binding>& inputs, std::span<const DeviceId> output_devices, std::size_t stage,
                    const MemoryInUse& in_use) const {
  return plan_stage(staging_.stages[stage], inputs, output_devices, budgets_, in_use, locate(stage));
}

Plan Compiler::plan_range(const std::vector<Binding>& inputs, std::span<const DeviceId> output_devices,
                          std::size_t stage, const MemoryInUse& in_use) const {
  return plan_stage(staging_.stages[stage], inputs, output_devices, budgets_, in_use, locate(stage), true);
}

std::optional<Resizing> Compiler::resize(const Plan& plan, const std::vector<Binding>& inputs, std::size_t stage,
                                         const MemoryInUse& in_use) const {
  const std::optional<Evaluation> sizes = Evaluation::of(*plan.size_program, inputs);
  if (!sizes) return std::nullopt;
  Resizing resized = tandem::resize(plan, *sizes);
  resized.inputs = inputs;
  resized.outputs = plan.outputs;
  for (std::size_t index = 0; index < plan.outputs.size(); ++index) {
    const Variable shape = plan.size_program->output_shapes[index];
    if (sizes->has_changed(shape)) resized.outputs[index].type.shape = sizes->get<Shape>(shape);
  }
  count_bindings(staging_.stages[stage], in_use, resized);
  if (!is_economical(plan, resized, budgets_, in_use)) return std::nullopt;
  located([&] { return graph_.source; }, [&] { verify(plan, resized, budgets_); });
  return resized;
}

void Compiler::count_bindings(const Stage& stage, const MemoryInUse& in_use, PlanSizes& sizes) const {
  const auto is_carried = [&](int slot) { return slot >= std::ssize(graph_.inputs) + std::ssize(graph_.outputs); };
  for (std::size_t index = 0; index < sizes.inputs.size(); ++index) {
    const Binding& input = sizes.inputs[index];
    if (is_carried(stage.inputs[index].slot)) sizes.carried_bytes[input.device] += input.type.bytes();
  }
  for (std::size_t index = 0; index < sizes.outputs.size(); ++index) {
    const Binding& output = sizes.outputs[index];
    const bool has_buffer = index < in_use.has_buffer.size() ? in_use.has_buffer[index] : !output.device.is_host();
    const bool is_allocated = !has_buffer && !state_at(stage.outputs[index]);
    if (is_carried(stage.outputs[index]) || (is_allocated && !output.device.is_host())) {
      sizes.carried_bytes[output.device] += output.type.bytes();
    } else if (is_allocated) {
      sizes.output_bytes += output.type.bytes();
    }
  }
}

Plan Compiler::plan_from_host(const Shapes& shapes, const MemoryInUse& in_use) const {
  return plan(host_inputs(shapes), output_devices(staging_.stages.front()), 0, in_use);
}

std::vector<std::vector<Binding>> Compiler::known_inputs(const Shapes& shapes) const {
  std::vector<std::vector<Binding>> stages{host_inputs(shapes)};
  if (graph_.sampled_runs.size() != staging_.stages.size()) return stages;
  std::vector<std::vector<Binding>> sampled;
  for (std::size_t stage = 0; stage < staging_.stages.size(); ++stage) {
    const Stage& part = staging_.stages[stage];
    std::vector<Binding>& inputs = sampled.emplace_back();
    for (std::size_t index = 0; index < part.inputs.size(); ++index) {
      const auto found = graph_.sample.find({stage, part.graph.values[part.graph.inputs[index]].name});
      if (found == graph_.sample.end()) return stages;
      const auto& [type, elements, absent] = found->second;
      inputs.push_back(absent ? absent_binding(host_device)
                              : Binding{type, device_of(part.inputs[index].slot), elements});
    }
  }
  return std::ranges::equal(sampled.front(), stages.front(), {}, &Binding::type, &Binding::type) ? sampled : stages;
}

Plan Compiler::plan_run(const Shapes& shapes) const {
  const std::vector<std::vector<Binding>> inputs = known_inputs(shapes);
  Plan run = plan(inputs.front(), output_devices(staging_.stages.front()));
  for (std::size_t stage = 1; stage < inputs.size(); ++stage) {
    append_stage(run, plan(inputs[stage], output_devices(staging_.stages[stage]), stage),
                 graph_.sampled_runs.at(stage));
  }
  return run;
}

std::optional<std::size_t> Compiler::state_at(std::size_t slot) const {
  if (!graph_.state) return std::nullopt;
  const StateTensor& first = graph_.state->tensors.front();
  const std::size_t index =
      slot < graph_.inputs.size() ? slot - first.input : slot - graph_.inputs.size() - first.output;
  return index < graph_.state->tensors.size() ? std::optional(index) : std::nullopt;
}

// For a caller whose tensors are all on the host.
DeviceId Compiler::device_of(int slot) const {
  if (const std::optional<std::size_t> tensor = state_at(slot)) return staging_.state_devices[*tensor];
  const auto callers = static_cast<int>(graph_.inputs.size() + graph_.outputs.size());
  return slot < callers ? host_device : staging_.carried[slot - callers];
}

std::vector<DeviceId> Compiler::output_devices(const Stage& stage) const {
  std::vector<DeviceId> devices;
  for (const int slot : stage.outputs) devices.push_back(device_of(slot));
  return devices;
}

Plan Compiler::plan_stage(const Stage& stage, const std::vector<Binding>& inputs,
                          std::span<const DeviceId> output_devices, const DeviceBytes& budgets,
                          const MemoryInUse& in_use, const std::string& where, bool traces, bool may_join) const {
  const Graph& graph = stage.graph;
  TypedGraph typed = specialize(stage, inputs, traces);
  if (options_.fuse) share_index_work(typed, targets_);
  if (options_.fuse) recognize_quantized(typed, folding());
  delay_dequantization(typed);
  if (options_.fuse) recognize_operators(typed, targets_);
  if (options_.fuse) pool_before_convolving(typed);
  if (options_.fuse) fold_shuffles(typed);
  if (options_.fuse) split_filters(typed, targets_);
  update_state_in_place(typed);
  use_float32(typed, targets_);
  use_float16(typed, targets_);
  guard_attention(typed);
  pad_attention(typed, folding());
  const bool has_joined = options_.fuse && may_join && join_products(typed, targets_);
  if (options_.fuse) join_state_attention(typed, targets_);
  mark_rectified(typed);
  if (options_.fuse) fuse_chains(typed, targets_);
  if (options_.fuse) fuse_graphs(typed, targets_);

  Plan plan;
  plan.inputs = inputs;
  plan.constant_bytes = typed.constant_bytes;
  std::vector<Operand> results;
  for (std::size_t index = 0; index < typed.outputs.size(); ++index) {
    const DeviceId device = output_devices.empty() ? device_of(stage.outputs[index]) : output_devices[index];
    const ValueId output = typed.outputs[index];
    results.push_back(output == no_value ? Operand() : typed.values[output].operand);
    plan.outputs.push_back(output == no_value ? absent_binding(device) : Binding{results.back().type, device});
  }
  count_bindings(stage, in_use, plan);
  const std::shared_ptr<SizeTracer> tracer = typed.tracer;
  TaskGraph tasks = lower(std::move(typed), graph, targets_, plan);
  order_shared_storage(tasks);
  MemoryInUse with_state = in_use;
  for (const auto& [device, bytes] : in_use.has_states ? DeviceBytes() : state_bytes())
    with_state.taken[device] += bytes;
  Concurrency concurrency{.costs = [this] { return costs(); }, .is_captured = options_.cuda_graphs};
  for (const DeviceId device : stage.placement.devices) {
    if (const int queues = targets_(device).compute_queues(); queues > 1 && options_.fuse)
      concurrency.compute_queues[device] = queues;
  }
  try {
    plan_within_budgets(std::move(tasks), stage.placement, budgets, with_state, where, plan, concurrency);
  } catch (const OverBudget&) {
    if (!has_joined) throw;
    // Joined weights are streamed as one, which takes more room.
    return plan_stage(stage, inputs, output_devices, budgets, in_use, where, traces, false);
  }
  located([&] { return graph.source; }, [&] { verify(plan, budgets); });
  if (tracer) plan.size_program = std::move(*tracer).finish(results);
  if (plan.size_program) {
    plan.range_layout = range_layout_of(plan);
    located([&] { return graph.source; }, [&] { verify_range(plan); });
  }
  for (PlannedKernel& kernel : plan.kernels) {
    for (int& node : kernel.nodes) node = stage.origins[node];
  }
  return plan;
}

PlanSummary Compiler::summarize(const Plan& from_host) const {
  PlanSummary summary = tandem::summarize(graph_, placement_, staging_, from_host, targets_, budgets_);
  for (PlanSummary::Device& device : summary.devices) device.state_bytes = bytes_on(state_bytes(), device.device);
  if (!has_storage_ids(graph_) || from_host.stage_count > 1 ||
      std::ranges::any_of(summary.copies, &PlanSummary::Copy::streamed))
    return summary;

  Stage without_ids = staging_.stages.front();
  discard_storage_ids(without_ids.graph);
  const Plan replanned =
      plan_stage(without_ids, from_host.inputs, output_devices(staging_.stages.front()), {}, {}, graph_.source);
  for (std::size_t index = 0; index < summary.devices.size(); ++index) {
    summary.devices[index].replanned_arena_bytes = replanned.arenas[index].bytes;
  }
  return summary;
}

Graph Compiler::precompiled() const { return precompile(graph_, placement_); }

}  // namespace tandem
