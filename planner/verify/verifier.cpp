#include "planner/verify/verifier.h"

#include "planner/verify/checks.h"

namespace tandem::checks {
namespace {

std::string describe(const Plan& plan, int index) {
  const Step& step = plan.steps[index];
  std::string text = concat("step ", index);
  if (step.kind == Step::Kind::launch && is_index(step.index, plan.kernels)) {
    const PlannedKernel& kernel = plan.kernels[step.index];
    const bool named = !kernel.results.empty() && kernel.results.front() && !kernel.results.front()->name.empty();
    text += concat(" (", kernel.name, named ? " for " + quote(kernel.results.front()->name) : "", ")");
  } else if (step.kind == Step::Kind::copy && is_index(step.index, plan.transfers)) {
    text += concat(" (the copy of ", quote(plan.transfers[step.index].value), ")");
  }
  return text;
}

void check_budget(const Plan& plan, const PlanSizes& sizes, const std::map<int, Weight>& replaced, DeviceId device,
                  std::size_t budget) {
  std::size_t left = budget;
  const auto spend = [&](DeviceId where, std::size_t bytes) {
    if (where != device) return;
    require(bytes <= left, "it needs more than the budget of ", budget, " bytes on ", device);
    left -= bytes;
  };
  for (const Arena& arena : sizes.arenas) spend(arena.device, arena.bytes);
  for (int index = 0; index < std::ssize(plan.weights); ++index) {
    spend(plan.weights[index].home(), weight_bytes(plan, replaced, index));
  }
  for (const PlannedKernel& kernel : plan.kernels) spend(host_device, kernel.fault ? sizeof(std::uint32_t) : 0);
  for (const auto& [where, bytes] : sizes.carried_bytes) spend(where, bytes);
  spend(host_device, sizes.output_bytes);
}

}  // namespace

void for_each_step(const Plan& plan, const std::function<void(int index, const Step&)>& visit) {
  for (int index = 0; std::cmp_less(index, plan.steps.size()); ++index) {
    located([&] { return describe(plan, index); }, [&] { visit(index, plan.steps[index]); });
  }
}

std::size_t weight_bytes(const Plan& plan, const std::map<int, Weight>& replaced, int index) {
  const auto found = replaced.find(index);
  return (found == replaced.end() ? plan.weights[index] : found->second).packing.bytes;
}

}  // namespace tandem::checks

namespace tandem {

void verify(const Plan& plan, const DeviceBytes& budgets) {
  located([] { return "the plan is unsafe"; },
          [&] {
            checks::check_devices(plan);
            checks::check_steps(plan);
            checks::check_segments(plan);
            checks::check_updates(plan);
            for (const auto& [device, bytes] : budgets) checks::check_budget(plan, plan, {}, device, bytes);
          });
}

void verify_range(const Plan& plan) {
  located([] { return "the plan is unsafe for some sizes of its range"; }, [&] { checks::check_steps_in_cuts(plan); });
}

void verify(const Plan& plan, const Resizing& resizing, const DeviceBytes& budgets) {
  located([] { return "the plan is unsafe for these sizes"; },
          [&] {
            checks::check_updated_types(resizing);
            checks::check_fit(plan, resizing);
            for (const auto& [device, bytes] : budgets)
              checks::check_budget(plan, resizing, resizing.weights, device, bytes);
          });
}

}  // namespace tandem
