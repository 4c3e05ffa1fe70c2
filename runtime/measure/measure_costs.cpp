#include "runtime/measure/measure_costs.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <list>
#include <utility>

#include "base/text.h"
#include "kernels/estimates.h"
#include "report/timing.h"
#include "runtime/auto_place/auto_place.h"
#include "runtime/auto_place/trial.h"
#include "runtime/compile/cost_model.h"
#include "runtime/measure/link_costs.h"
#include "runtime/state/workload.h"

namespace tandem {
namespace {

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
    times_[found->second][&step].in_this_turn.push_back(
        std::max(ms - waiting_ms, std::min(ms, costs_.launch_us / 1e3)));
  }

  void end_turn() {
    for (auto& steps : times_) {
      for (auto& [step, times] : steps) {
        if (!times.in_this_turn.empty())
          times.least = std::min(times.least, median(std::exchange(times.in_this_turn, {})));
      }
    }
  }

  std::vector<KernelTime> kernels() && {
    for (std::size_t index = 0; index < kernels_.size(); ++index) {
      for (const auto& [step, times] : times_[index]) kernels_[index].ms += times.least;
      kernels_[index].ms /= static_cast<double>(times_[index].size());
    }
    return std::move(kernels_);
  }

 private:
  struct StepTimes {
    std::vector<double> in_this_turn;
    double least = std::numeric_limits<double>::infinity();
  };

  const Graph& graph_;
  const DeviceCosts& costs_;
  std::map<Work, std::size_t> indices_;
  std::vector<KernelTime> kernels_;                      // In the order in which they first ran.
  std::vector<std::map<const Step*, StepTimes>> times_;  // One for each of kernels_.
};

// Sets each rate to what the kernels that it limits reached together.
void fit_roofline(DeviceCosts& costs) {
  struct Total {
    double amount = 0;
    double ms = 0;
  };
  Total arithmetic;
  Total traffic;
  for (const KernelTime& kernel : costs.kernels.all()) {
    const double operations = kernel.work.operations * kernel.work.slowdown;
    const bool computes = operations / costs.gflop_per_s > kernel.work.bytes / costs.gb_per_s;
    Total& total = computes ? arithmetic : traffic;
    total.amount += computes ? operations : kernel.work.bytes;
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
std::shared_ptr<const Program> load_for_timing(const Graph& graph, const Options& options, DeviceId device,
                                               std::vector<std::string>& notes) {
  try {
    return std::make_shared<const Program>(compile_on(graph, options, device));
  } catch (const Error& refusal) {
    if (refusal.code() != ErrorCode::unsupported || device.is_host()) throw;
    notes.push_back(concat("the pins are kept while ", device, " is timed: ", refusal.where(), ": ", refusal.cause()));
  }
  const AutoChoices choices(graph.nodes.size(), NodePlacement{device, "on trial"});
  return std::make_shared<const Program>(Compiler(graph, options, choices));
}

struct TimedDevice {
  TimedDevice(DeviceCosts& figures, std::shared_ptr<const Program> program)
      : costs(figures), session(std::move(program)), log(session.program().compiler().graph(), costs) {}

  DeviceCosts& costs;
  Workload session;
  KernelLog log;
};

// Each request after the first is a prompt.
void measure_kernels(std::list<TimedDevice>& timed, const std::vector<std::vector<Tensor>>& requests,
                     const Repeats& repeats, const Progress& progress) {
  const std::vector<Repeats> rounds = in_rounds(repeats);
  const auto total = static_cast<double>(rounds.size() * timed.size());
  int taken = 0;
  for (const Repeats& round : rounds) {
    for (TimedDevice& device : timed) {
      progress(taken++ / total, concat("timing ", device.costs.device));
      const StepTimeCallback record = std::bind_front(&KernelLog::add, &device.log);
      for (const std::vector<Tensor>& inputs : requests) {
        device.session.set_inputs(inputs);
        device.session.run();  // Leaves the caches as a run finds them when runs follow each other.
        const bool is_prompt = &inputs != requests.data();
        time_calls(is_prompt ? Repeats() : round, [&] { device.session.run({.on_step_time = record}); });
      }
      device.log.end_turn();
    }
  }
  for (TimedDevice& device : timed) {
    device.costs.kernels = std::move(device.log).kernels();
    fit_roofline(device.costs);
  }
}

}  // namespace

MeasuredCosts measure_costs(const Graph& graph, const Options& given, std::span<const Tensor> inputs,
                            const Repeats& repeats, const Progress& progress) {
  Options options = given;
  if (!graph.state) options.shapes = shapes_of(graph, inputs);
  const std::vector<DeviceId> devices = candidate_devices(graph, options);
  options.place_auto = false;
  const Targets targets = compile(graph, options).targets();  // Also refuses options that do not suit the model.
  const CostModel known = cost_model(options, targets);
  std::vector<DeviceId> present = devices;
  std::erase_if(present, [&](DeviceId id) { return targets(id).estimated(); });

  MeasuredCosts result;
  result.costs.resize(devices.size());
  std::list<TimedDevice> timed;
  for (std::size_t index = 0; index < devices.size(); ++index) {
    const DeviceId id = devices[index];
    DeviceCosts& costs = result.costs[index];
    if (targets(id).estimated()) {
      costs = known.device(id);
      costs.device = id;
      costs.from_peers.erase(id);
      result.notes.push_back(concat(id, " is absent, so it was not timed"));
      continue;
    }
    progress(0, concat("loading on ", id));
    costs = estimate_costs(id, options);
    costs.basis = id.type == DeviceType::sim ? Basis::simulated : Basis::measured;
    if (!id.is_host()) measure_links(costs, present, options);
    timed.emplace_back(costs, load_for_timing(graph, options, id, result.notes));
  }
  std::vector<std::vector<Tensor>> requests{{inputs.begin(), inputs.end()}};
  if (const Graph* sized = timed.empty() ? nullptr : &timed.front().session.program().compiler().graph();
      sized != nullptr && takes_prompts(*sized))
    requests.push_back(typical_inputs(*sized, sized->input_specs,
                                      std::clamp<std::int64_t>(sized->state->capacity / 2, 1, piece_tokens)));
  measure_kernels(timed, requests, repeats, progress);
  return result;
}

}  // namespace tandem
