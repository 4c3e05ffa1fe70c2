#include <algorithm>
#include <array>
#include <utility>

#include "graph/flops.h"
#include "base/text.h"
#include "kernels/portable/passes/builder.h"

namespace tandem::portable {
namespace {

constexpr std::size_t gpu_argument_bytes = 4096;
static_assert(std::is_trivially_copyable_v<Functor> && sizeof(Functor) < gpu_argument_bytes);

struct Family {
  std::string_view op;
  const char* name;
  void (*draft)(Draft&, const Call&);
};

constexpr Family reduction_family{"", "reduce", draft_reduction};
constexpr auto families = std::to_array<Family>({
    {"ArgMax", "extremum", draft_extremum},
    {"ArgMin", "extremum", draft_extremum},
    {"AveragePool", "pool", draft_pool},
    {"Concat", "concat", draft_concat},
    {"Conv", "conv", draft_convolution},
    {"CumSum", "running_sum", draft_running_sum},
    {"Gather", "gather", draft_gather},
    {"GatherElements", "gather", draft_gather},
    {"GatherND", "gather", draft_gather},
    {"Gemm", "matmul", draft_gemm},
    {"MatMul", "matmul", draft_matmul},
    {"MaxPool", "pool", draft_pool},
    {"OverlapAdd", "overlap_add", draft_overlap_add},
    {"Pad", "pad", draft_pad},
    {"Reorder", "reorder", draft_reorder},
    {"Resample", "resample", draft_resample},
    {"ScatterElements", "scatter", draft_scatter},
    {"ScatterND", "scatter", draft_scatter},
    {"Trilu", "triangle", draft_triangle},
});

const Family* family_of(const Operator& op) {
  if (is_reduction(op)) return &reduction_family;
  const auto found = std::ranges::find(families, op.name, &Family::op);
  return found != families.end() ? &*found : nullptr;
}

}  // namespace

bool implements(const Operator& op) { return starts_chain(op) || family_of(op) != nullptr; }

double slowdown_of(const Plan& plan, const Group& group, const std::function<double(const Functor&)>& flops_of) {
  double flops = 0;
  for (const Pass& pass : plan.passes) {
    flops += static_cast<double>(pass.count) * static_cast<double>(pass.cost) * flops_of(pass.functor);
  }
  double operations = 0;
  for (const Call& call : group) operations += operations_of(call);
  return operations > 0 ? flops / operations : 1;
}

std::variant<Plan, Refusal> plan(const Group& group) {
  const Operator& op = *group.front().op;
  if (!implements(op)) return Refusal{concat("there is no kernel for ", op.name)};
  if (group.size() > 1 && !fuses(group)) return Refusal{"these calls do not fuse"};
  Draft draft(group);
  try {
    if (const Family* family = family_of(op)) {
      family->draft(draft, group.front());
      return std::move(draft).finish(family->name);
    }
    draft_chain(draft, group);
    return std::move(draft).finish(op.elementwise ? "elementwise" : "normalize");
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
    return Refusal{error.cause()};
  }
}

}  // namespace tandem::portable
