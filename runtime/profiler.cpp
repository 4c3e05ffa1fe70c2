#include "runtime/profiler.h"

#include <algorithm>

namespace tandem {
namespace {

ProfiledStep describe_step(const Graph& graph, const Plan& plan, const Step& step) {
  ProfiledStep described{.device = plan.queues[step.queue].device};
  if (step.kind == Step::Kind::copy) {
    described.nodes = {plan.transfers[step.index].value};
    described.kernel = "copy";
    described.bytes = step.reads.front().bytes;
    return described;
  }
  const PlannedKernel& kernel = plan.kernels[step.index];
  for (const int node : kernel.nodes) described.nodes.push_back(graph.nodes[node].name);
  if (!kernel.nodes.empty()) described.op = graph.nodes[kernel.nodes.front()].op->name;
  described.kernel = kernel.name;
  described.operations = kernel.operations;
  for (const Region& region : step.writes) described.bytes += region.bytes;
  const std::size_t most_read =
      described.op.starts_with("Gather") ? described.bytes : SIZE_MAX;  // Not its whole table.
  for (const Region& region : step.reads) described.bytes += std::min(region.bytes, most_read);
  return described;
}

}  // namespace

Profile profile(Executor& executor, std::span<const Tensor> inputs, std::span<Tensor> outputs, int runs) {
  Profile steps;
  std::vector<std::vector<double>> times;
  for (int run = 0; run < runs; ++run) {
    std::size_t next = 0;
    executor.run(inputs, outputs, {}, [&](const Plan& plan, const Step& step, double ms) {
      if (next == steps.size()) {
        steps.push_back(describe_step(executor.program().compiler().graph(), plan, step));
        times.emplace_back().reserve(runs);
      }
      times[next++].push_back(ms);
    });
  }
  for (std::size_t index = 0; index < steps.size(); ++index) {
    std::ranges::sort(times[index]);
    steps[index].ms = times[index][times[index].size() / 2];
  }
  return steps;
}

}  // namespace tandem
