#pragma once

#include <tandem/options.h>
#include <tandem/plan_summary.h>

#include <vector>

#include "graph/graph.h"
#include "graph/inputs.h"
#include "planner/placement.h"
#include "planner/plan.h"

namespace tandem {

// Calls the passes in order. Touches no device, so it works for devices that are absent. Safe to share between threads.
class Compiler {
 public:
  // Places the nodes, folds what needs no free size, and checks the storage ids.
  Compiler(Graph graph, const Options& options);

  // With Options::shapes applied to its inputs, and the outputs of folded nodes made constant.
  const Graph& graph() const { return graph_; }
  const Placement& placement() const { return placement_; }

  // The inputs' types and devices when all are on the host. Throws if `shapes` leaves a size free.
  std::vector<Binding> host_inputs(const Shapes& shapes = {}) const;

  // A verified plan. Without `output_devices`, the outputs return to the host.
  Plan plan(const std::vector<Binding>& inputs, const std::vector<DeviceId>& output_devices = {}) const;

  PlanSummary summarize(const Shapes& shapes = {}) const;

  // The graph to save as precompiled: folded, with every node pinned and every copy written out.
  Graph precompiled() const;

 private:
  Plan plan_graph(const Graph& graph, const std::vector<Binding>& inputs,
                  const std::vector<DeviceId>& output_devices) const;

  Graph graph_;
  bool fuse_;
  Evaluator evaluate_;
  Targets targets_;
  Placement placement_;
};

}  // namespace tandem
