#include "kernels/cpu/portable.h"

#include <memory>
#include <utility>

#include "kernels/cpu/portable_loops.h"

namespace tandem {
namespace {

// Below this many operations, waking other threads costs more than they save.
constexpr portable::Index least_shared_work = 1 << 15;

void run(const std::vector<portable::Pass>& passes, Addresses addresses, int threads) {
  for (const portable::Pass& pass : passes) {
    const int used = pass.count < least_shared_work / pass.cost ? 1 : threads;
    std::visit(
        [&](const auto& functor) { portable::run_on_host(portable::bind(functor, addresses), pass.count, used); },
        pass.functor);
  }
}

}  // namespace

Support choose_portable(const Group& group, int threads) {
  auto answer = portable::plan(group);
  auto* plan = std::get_if<portable::Plan>(&answer);
  if (plan == nullptr) return std::get<Refusal>(std::move(answer));
  const auto passes = std::make_shared<const std::vector<portable::Pass>>(std::move(plan->passes));
  plan->choice.kernel = [passes, threads](Queue& /*queue*/) -> Launch {
    if (const auto* chain = passes->size() == 1 ? std::get_if<portable::Chain>(&passes->front().functor) : nullptr) {
      if (Launch direct = portable::direct_launch(*chain, passes->front().count)) return direct;
    }
    return [passes, threads](Addresses addresses) { run(*passes, addresses, threads); };
  };
  return std::move(plan->choice);
}

}  // namespace tandem
