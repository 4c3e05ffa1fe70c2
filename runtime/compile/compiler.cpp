#include "runtime/compile/compiler.h"

#include <algorithm>
#include <mutex>

#include "base/text.h"
#include "kernels/registry.h"
#include "planner/memory/storage.h"
#include "planner/placement/precompile.h"
#include "planner/rewrite/attention_guards.h"
#include "planner/rewrite/fuse.h"
#include "planner/rewrite/precision.h"
#include "planner/rewrite/recognize.h"
#include "planner/rewrite/specialize.h"
#include "planner/schedule/lower.h"
#include "planner/verifier.h"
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
  if (options.storage == Storage::keep && !placement_.as_in_file && has_storage_ids(graph_)) {
    placement_.notes.emplace_back(
        "the file's storage ids are discarded, because the placement differs from the file's");
  }
  if (options.storage == Storage::replan || !placement_.as_in_file) discard_storage_ids(graph_);
  order_by_storage(graph_, placement_);  // Only to check the ids.
  fold_constants(graph_, placement_, targets_, evaluate_);
  staging_ = cut_into_stages(graph_, placement_);
}

void Compiler::detach_from_files() {
  costs_ = costs();
  if (has_precompiled_host_code(graph_, placement_)) return;
  std::vector<Tensor*> constants;
  const auto add_those_of = [&](Graph& graph) {
    for (Value& value : graph.values) {
      if (value.constant) constants.push_back(&value.constant);
    }
  };
  add_those_of(graph_);
  for (Stage& stage : staging_.stages) add_those_of(stage.graph);
  detach_constants(std::move(constants));
}

CostModel Compiler::costs() const { return costs_ ? *costs_ : cost_model(options_, targets_); }

std::vector<Binding> Compiler::host_inputs(const Shapes& shapes) const {
  std::vector<Binding> inputs;
  for (const InputSpec& spec : with_sizes(graph_, shapes)) {
    const std::optional<TensorType> type = fixed_type(spec);
    if (!type) {
      throw Error({.code = ErrorCode::invalid_argument,
                   .where = concat(graph_.source, ", input ", quote(spec.name)),
                   .cause = concat("a plan needs every size, but this input is ", spec),
                   .mend = concat("give its shape, as with --shape ", printable(spec.name), "=1x3x224x224")});
    }
    inputs.push_back({*type, host_device});
  }
  return inputs;
}

TypedGraph Compiler::specialize(const Stage& stage, const std::vector<Binding>& inputs) const {
  const auto budget = budgets_.find(host_device);
  return tandem::specialize(stage.graph, stage.placement, order_by_storage(stage.graph, stage.placement), inputs,
                            targets_, evaluate_,
                            budget == budgets_.end() ? folding_limit_ : folding_limit_.within(budget->second));
}

Plan Compiler::plan(const std::vector<Binding>& inputs, std::span<const DeviceId> output_devices, std::size_t stage,
                    const MemoryInUse& in_use) const {
  const std::string where = staging_.stages.size() == 1 ? graph_.source : concat(graph_.source, ", stage ", stage);
  return plan_stage(staging_.stages[stage], inputs, output_devices, budgets_, in_use, where);
}

Plan Compiler::plan_from_host(const Shapes& shapes, const MemoryInUse& in_use) const {
  return plan(host_inputs(shapes), first_output_devices(), 0, in_use);
}

std::vector<DeviceId> Compiler::first_output_devices() const {
  const auto callers = static_cast<int>(graph_.inputs.size() + graph_.outputs.size());
  std::vector<DeviceId> devices;
  for (const int slot : staging_.stages.front().outputs) {
    devices.push_back(slot < callers ? host_device : staging_.carried[slot - callers]);
  }
  return devices;
}

Plan Compiler::plan_stage(const Stage& stage, const std::vector<Binding>& inputs,
                          std::span<const DeviceId> output_devices, const DeviceBytes& budgets,
                          const MemoryInUse& in_use, const std::string& where) const {
  const Graph& graph = stage.graph;
  TypedGraph typed = specialize(stage, inputs);
  if (options_.fuse) recognize_operators(typed, targets_);
  use_float32(typed, targets_);
  use_float16(typed, targets_);
  guard_attention(typed);
  if (options_.fuse) fuse(typed, targets_);

  Plan plan{.inputs = inputs};
  plan.constant_bytes = typed.constant_bytes;
  const auto note_if_carried = [&](int slot, const Binding& binding) {
    if (slot >= std::ssize(graph_.inputs) + std::ssize(graph_.outputs))
      plan.carried_bytes[binding.device] += binding.type.bytes();
  };
  for (std::size_t index = 0; index < inputs.size(); ++index) note_if_carried(stage.inputs[index].slot, inputs[index]);
  for (std::size_t index = 0; index < typed.outputs.size(); ++index) {
    const DeviceId device = output_devices.empty() ? host_device : output_devices[index];
    const ValueId output = typed.outputs[index];
    plan.outputs.push_back(output == no_value ? absent_binding(device)
                                              : Binding{typed.values[output].operand.type, device});
    note_if_carried(stage.outputs[index], plan.outputs.back());
    const bool is_returned = stage.outputs[index] < std::ssize(graph_.inputs) + std::ssize(graph_.outputs);
    const bool has_buffer = index < in_use.has_buffer.size() && in_use.has_buffer[index];
    if (is_returned && !has_buffer && device.is_host()) plan.output_bytes += plan.outputs.back().type.bytes();
  }
  TaskGraph tasks = lower(std::move(typed), graph, targets_, plan);
  order_shared_storage(tasks);
  plan_within_budgets(std::move(tasks), stage.placement, budgets, in_use, where, plan);
  located([&] { return graph.source; }, [&] { verify(plan, budgets); });
  for (PlannedKernel& kernel : plan.kernels) {
    for (int& node : kernel.nodes) node = stage.origins[node];
  }
  return plan;
}

PlanSummary Compiler::summarize(const Plan& from_host) const {
  PlanSummary summary = tandem::summarize(graph_, placement_, staging_, from_host, targets_, budgets_);
  if (!has_storage_ids(graph_) || std::ranges::any_of(summary.copies, &PlanSummary::Copy::streamed)) return summary;

  Stage without_ids = staging_.stages.front();
  discard_storage_ids(without_ids.graph);
  const Plan replanned = plan_stage(without_ids, from_host.inputs, first_output_devices(), {}, {}, graph_.source);
  for (std::size_t index = 0; index < summary.devices.size(); ++index) {
    summary.devices[index].replanned_arena_bytes = replanned.arenas[index].bytes;
  }
  return summary;
}

Graph Compiler::precompiled() const { return precompile(graph_, placement_); }

}  // namespace tandem
