// Calls the planner's passes in order, to turn a Graph into a Plan for given input shapes.
#pragma once

#include <tandem/options.h>
#include <tandem/plan_summary.h>

#include <vector>

#include "graph/graph.h"
#include "graph/inputs.h"
#include "planner/memory/budget.h"
#include "planner/placement/placement.h"
#include "planner/placement/stages.h"
#include "planner/plan.h"
#include "planner/predict.h"
#include "planner/rewrite/expander.h"

namespace tandem {

// Where the nodes of a model with state go in a run of `least_tokens` or more.
struct PromptPlacement {
  AutoChoices choices;
  std::int64_t least_tokens = 0;
  std::size_t streamed_bytes = 0;
};

// Allocates nothing on an accelerator, so it also works for absent ones. Safe to share between threads.
class Compiler {
 public:
  // Places the nodes, folds what needs no free size, checks the storage ids, and cuts the graph into stages.
  // For Options::place_auto, call `compile` in runtime/auto_place/auto_place.h instead.
  Compiler(Graph graph, const Options& options);

  // Takes the `choices` of a search, and `targets`, if given, in place of the devices' own.
  Compiler(Graph graph, const Options& options, const AutoChoices& choices, Targets targets = {});

  // The same model, placed by other choices.
  Compiler with_choices(const AutoChoices& choices) const;

  // The same model in the same placement, for another number of threads.
  Compiler with_threads(int threads) const;

  // The same model, for a step of this many states at once. See join_states.
  Compiler for_states(std::size_t count) const;

  // Set by a search, if long prompts are faster in another placement.
  std::shared_ptr<const PromptPlacement> prompt_placement;

  // After this, what happens to the model's files and to the cost file changes nothing. Not thread-safe.
  // If the model needs_one_plan, the constants that may_be_spent are left to the caller. See runtime/compile/detach.h.
  void detach_from_files();

  // Whether the plan that is made at load serves every run.
  bool needs_one_plan() const;

  // Each of its tensors that is a constant, to be moved.
  std::vector<Tensor*> constants();

  const Options& options() const { return options_; }
  const Targets& targets() const { return targets_; }
  const Evaluator& evaluator() const { return evaluate_; }
  const DeviceBytes& budgets() const { return budgets_; }

  // From Options::costs, or else estimates.
  CostModel costs() const;

  // With Options::shapes applied to its inputs, and the outputs of folded nodes made constant.
  const Graph& graph() const { return graph_; }
  const Placement& placement() const { return placement_; }
  const Staging& staging() const { return staging_; }

  // The inputs' types and devices when all are on the host. Throws if `shapes` leaves a size free. With state, such
  // a size is taken as for one token, and the state is on its devices.
  std::vector<Binding> host_inputs(const Shapes& shapes = {}) const;

  // What one State takes.
  DeviceBytes state_bytes(const Shapes& shapes = {}) const;

  // Which StateTensor a slot of the Staging is, if any.
  std::optional<std::size_t> state_at(std::size_t slot) const;

  // A verified plan of one stage. Without `output_devices`, the outputs return to the host. Throws OverBudget.
  Plan plan(const std::vector<Binding>& inputs, std::span<const DeviceId> output_devices = {}, std::size_t stage = 0,
            const MemoryInUse& in_use = {}) const;

  // The same, and where the stage has free sizes, the plan can be resized.
  Plan plan_range(const std::vector<Binding>& inputs, std::span<const DeviceId> output_devices, std::size_t stage,
                  const MemoryInUse& in_use) const;

  // A verified resizing of a plan from plan_range. Nothing if the inputs lie outside its range, or if it would need
  // clearly more memory than a plan of their own, or more than is left.
  std::optional<Resizing> resize(const Plan& plan, const std::vector<Binding>& inputs, std::size_t stage,
                                 const MemoryInUse& in_use) const;

  // Whether no input has a free size.
  bool has_fixed_inputs() const;

  // Whether the stage's shapes may differ from run to run.
  bool has_free_sizes(std::size_t stage) const;

  // The first stage's plan for a caller whose tensors are all on the host.
  Plan plan_from_host(const Shapes& shapes = {}, const MemoryInUse& in_use = {}) const;

  // For predictions and reports: the same, joined with the later stages if the graph has a sample of these shapes.
  Plan plan_run(const Shapes& shapes = {}) const;

  // The inputs of each stage that plan_run covers.
  std::vector<std::vector<Binding>> known_inputs(const Shapes& shapes = {}) const;

  // A stage's nodes for these inputs, before fusion. See tandem::specialize.
  TypedGraph specialize(const Stage& stage, const std::vector<Binding>& inputs, bool traces = false) const;

  // Gives every node's device, and the kernels, copies and memory of the stages that the plan covers.
  PlanSummary summarize(const Plan& from_host) const;

  // The graph to save as precompiled: folded, with every node pinned and every copy written out.
  Graph precompiled() const;

 private:
  std::vector<DeviceId> output_devices(const Stage& stage) const;
  DeviceId device_of(int slot) const;
  Plan plan_stage(const Stage& stage, const std::vector<Binding>& inputs, std::span<const DeviceId> output_devices,
                  const DeviceBytes& budgets, const MemoryInUse& in_use, const std::string& where, bool traces = false,
                  bool may_join = true) const;
  std::string locate(std::size_t stage) const;
  bool has_free_sizes(const Stage& stage) const;
  Folding folding() const;
  void count_bindings(const Stage& stage, const MemoryInUse& in_use, PlanSizes& sizes) const;

  Graph graph_;
  Options options_;
  FoldingLimit folding_limit_;
  DeviceBytes budgets_;
  Evaluator evaluate_;
  Targets targets_;
  Placement placement_;
  Staging staging_;
  std::optional<CostModel> costs_;  // Set by detach_from_files.
  std::shared_ptr<FoldCache> fold_cache_ = std::make_shared<FoldCache>();
  std::shared_ptr<std::atomic<bool>> lengths_vary_ = std::make_shared<std::atomic<bool>>(false);  // As in TypedGraph.
};

}  // namespace tandem
