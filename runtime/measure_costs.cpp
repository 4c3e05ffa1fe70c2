#include "runtime/measure_costs.h"

#include <algorithm>

#include "graph/text.h"
#include "kernels/estimates.h"
#include "runtime/cost_model.h"
#include "runtime/executor.h"
#include "runtime/link_costs.h"
#include "runtime/trial.h"

namespace tandem {
namespace {

// The second run is the first with everything set up, and with the caches as later runs find them.
constexpr int untimed_runs = 2;

// Kernels that do the same work share one entry, the mean of their times.
class KernelLog {
 public:
  KernelLog(const Graph& graph, const DeviceCosts& costs) : graph_(graph), costs_(costs) {}

  void add(const Plan& plan, const Step& step, double ms) {
    if (step.kind != Step::Kind::launch || plan.queues[step.queue].device != costs_.device) return;
    const auto [found, is_new] = indices_.try_emplace(work_of(plan, step), kernels_.size());
    if (is_new) {
      const std::vector<int>& nodes = plan.kernels[step.index].nodes;
      kernels_.push_back({.work = found->first, .node = nodes.empty() ? "" : graph_.nodes[nodes.front()].name});
      times_.emplace_back();
    }
    // A step that is timed by itself also waits for its queue to start, and for the news that it has ended.
    const double waiting_ms = (costs_.issue_us + 2 * costs_.wake_us) / 1e3;
    times_[found->second][&step].push_back(std::max(ms - waiting_ms, std::min(ms, costs_.launch_us / 1e3)));
  }

  std::vector<KernelTime> kernels() && {
    for (std::size_t index = 0; index < kernels_.size(); ++index) {
      for (const auto& [step, times] : times_[index]) kernels_[index].ms += median(times);
      kernels_[index].ms /= static_cast<double>(times_[index].size());
    }
    return std::move(kernels_);
  }

 private:
  const Graph& graph_;
  const DeviceCosts& costs_;
  std::map<Work, std::size_t> indices_;
  std::vector<KernelTime> kernels_;                                // In the order in which they first ran.
  std::vector<std::map<const Step*, std::vector<double>>> times_;  // One for each of kernels_.
};

// Sets each rate to what the kernels that it limits reached together.
void fit_roofline(DeviceCosts& costs) {
  struct Total {
    double amount = 0;
    double ms = 0;
  };
  Total arithmetic;
  Total traffic;
  for (const KernelTime& kernel : costs.kernels) {
    const bool computes = kernel.work.operations / costs.gflop_per_s > kernel.work.bytes / costs.gb_per_s;
    Total& total = computes ? arithmetic : traffic;
    total.amount += computes ? kernel.work.operations : kernel.work.bytes;
    total.ms += kernel.ms;
  }
  // Over less than this, overheads hide the rate.
  constexpr double least_amount = 1e6;
  const auto fit = [](const Total& total, double& rate) {
    if (total.amount >= least_amount && total.ms > 0) rate = total.amount / total.ms / 1e6;
  };
  fit(arithmetic, costs.gflop_per_s);
  fit(traffic, costs.gb_per_s);
}

// A model may have nodes that the device cannot run, and pins that keep them off it.
Executor load_for_timing(const Graph& graph, const Options& options, DeviceId device, std::vector<std::string>& notes) {
  try {
    return Executor(std::make_shared<const Program>(compile_on(graph, options, device)));
  } catch (const Error& refusal) {
    if (refusal.code() != ErrorCode::unsupported || device.is_host()) throw;
    notes.push_back(concat("the pins are kept while ", device, " is timed: ", refusal.where(), ": ", refusal.cause()));
  }
  const Choices choices(graph.nodes.size(), NodePlacement{device, "on trial"});
  return Executor(std::make_shared<const Program>(Compiler(graph, options, choices)));
}

void measure_kernels(DeviceCosts& costs, Executor session, std::span<const Tensor> inputs, const Repeats& repeats,
                     const std::function<void(double)>& progress) {
  const Graph& graph = session.program().compiler().graph();
  std::vector<Tensor> outputs(graph.outputs.size());
  for (int run = 0; run < untimed_runs; ++run) session.run(inputs, outputs);

  KernelLog log(graph, costs);
  const auto start = std::chrono::steady_clock::now();
  double runs = 0;
  time_calls(repeats, [&] {
    session.run(inputs, outputs, {}, [&](const Plan& plan, const Step& step, double ms) { log.add(plan, step, ms); });
    ++runs;
    const double patience_spent = repeats.patience_ms > 0 ? ms_since(start) / repeats.patience_ms : 1;
    progress(std::min({1.0, runs / repeats.least, std::max(runs / repeats.most, patience_spent)}));
  });
  costs.kernels = std::move(log).kernels();
  fit_roofline(costs);
}

}  // namespace

MeasuredCosts measure_costs(const Graph& graph, const Options& given, std::span<const Tensor> inputs,
                            const Repeats& repeats, const Progress& progress) {
  Options options = given;
  options.shapes = shapes_of(graph, inputs);
  const std::vector<DeviceId> devices = candidate_devices(graph, options);
  options.place_auto = false;
  const Targets targets = Compiler(graph, options).targets();  // Also refuses options that do not suit the model.
  const CostModel known = cost_model(options, targets);
  std::vector<DeviceId> present = devices;
  std::erase_if(present, [&](DeviceId id) { return targets(id).estimated(); });

  MeasuredCosts result;
  double finished = 0;
  for (const DeviceId id : devices) {
    if (targets(id).estimated()) {
      result.costs.emplace_back(known.device(id)).device = id;
      result.costs.back().from_peers.erase(id);
      result.notes.push_back(concat(id, " is absent, so it was not timed"));
      continue;
    }
    const auto report = [&](double fraction) {
      progress((finished + fraction) / static_cast<double>(present.size()), concat("timing ", id));
    };
    report(0);
    DeviceCosts& costs = result.costs.emplace_back(estimate_costs(id, options));
    costs.basis = id.type == DeviceType::sim ? Basis::simulated : Basis::measured;
    if (!id.is_host()) measure_links(costs, present, options);
    measure_kernels(costs, load_for_timing(graph, options, id, result.notes), inputs, repeats, report);
    ++finished;
  }
  return result;
}

}  // namespace tandem
