#include "tests/standins/cudart/twins.h"

#include <algorithm>
#include <typeinfo>

#include "kernels/cuda/nvidia/launch.h"
#include "kernels/cuda/nvidia/wide_chain.h"

// The twins of the kernels that kernels/cuda/nvidia/launch.h describes.
namespace tandem::standin {
namespace {

using portable::Index;

std::vector<Touch> touches_of(const portable::Arrays& functor) {
  std::vector<Touch> touches;
  for (const portable::Array& array : functor.arrays) {
    if (!array || array.begin == array.end) continue;
    require(is_aligned(array.data, array.element_bytes), "an array is misaligned");
    touches.push_back({array.data + array.begin, static_cast<std::size_t>(array.end - array.begin),
                       array.access == portable::Access::write});
  }
  return touches;
}

// One host call stands for each team, so what a team's threads do together is not checked. The last team goes first,
// to show up a functor that counts on the order of its indices.
template <class F>
Work grid_stride(const KernelLaunch& launch, int team) {
  require(launch.grid.y * launch.grid.z * launch.block.y * launch.block.z == 1, "this kernel has one dimension");
  require(launch.block.x == static_cast<unsigned>(std::max(team, cuda::block_threads)), "the block has the wrong size");
  const auto& functor = *static_cast<const F*>(launch.arguments[0]);
  const Index count = *static_cast<const Index*>(launch.arguments[1]);
  const Index teams = Index{launch.grid.x} * launch.block.x / team;
  return {launch.name, touches_of(functor), [functor, count, teams] {
            for (Index first = std::min(teams, count); first-- > 0;) {
              for (Index index = first; index < count; index += teams) functor(index);
            }
          }};
}

using Twins = std::map<std::string, Twin>;

template <class F>
void add_twin(Twins& twins, const std::string& kernel, int team) {
  const std::string name = "void tandem::cuda::" + kernel + "(" + demangled(typeid(F).name()) + ", long)";
  twins[name] = [team](const KernelLaunch& launch) { return grid_stride<F>(launch, team); };
}

template <class... F>
Twins make_twins(const std::variant<F...>* /*functor*/) {
  Twins twins;
  (add_twin<F>(twins, "each_index<" + demangled(typeid(F).name()) + ">", 1), ...);
  add_twin<cuda::WideChain>(twins, "each_index<tandem::cuda::WideChain>", 1);
  for (const int team : {cuda::warp_team, cuda::block_team}) {
    add_twin<portable::Reduce>(twins, "reduce_in_teams<" + std::to_string(team) + ">", team);
  }
  return twins;
}

}  // namespace

Work twin_of(const KernelLaunch& launch) {
  if (machine().given_twins.contains(launch.name)) return machine().given_twins.at(launch.name)(launch);
  static const Twins& twins = *new Twins(make_twins(static_cast<const portable::Functor*>(nullptr)));
  const auto found = twins.find(launch.name);
  require(found != twins.end(), "this kernel has no host twin");
  return found->second(launch);
}

}  // namespace tandem::standin
