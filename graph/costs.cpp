#include "graph/costs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>

namespace tandem {
namespace {

std::string_view leading_op(const Work& work) { return std::string_view(work.ops).substr(0, work.ops.find('+')); }

// In doublings of size. Another shape or another tail of fused operators counts as a little.
double unlikeness(const Work& a, const Work& b) {
  const auto doublings = [](double x, double y) { return std::abs(std::log2((x + 1) / (y + 1))); };
  return doublings(a.operations, b.operations) + doublings(a.bytes, b.bytes) + (a.output == b.output ? 0 : 1) +
         (a.ops == b.ops ? 0 : 0.25);
}

// A cut changes only the tail of a fused group, so the leading operator says what kind of work it is.
const KernelTime* most_similar(const KernelTimes& kernels, const Work& work) {
  const KernelTime* best = nullptr;
  double least = 0;
  for (const KernelTime* kernel : kernels.sample(leading_op(work))) {
    if (leading_op(kernel->work) != leading_op(work)) continue;
    const double distance = unlikeness(kernel->work, work);
    if (best != nullptr && distance >= least) continue;
    best = kernel;
    least = distance;
  }
  return best;
}

}  // namespace

KernelTimes::KernelTimes(std::vector<KernelTime> kernels) : kernels_(std::move(kernels)), by_work_(kernels_.size()) {
  std::iota(by_work_.begin(), by_work_.end(), 0);
  std::ranges::stable_sort(by_work_, {}, [&](std::size_t index) -> const Work& { return kernels_[index].work; });
}

const KernelTime* KernelTimes::find(const Work& work) const {
  const auto first =
      std::ranges::partition_point(by_work_, [&](std::size_t index) { return kernels_[index].work < work; });
  return first != by_work_.end() && kernels_[*first].work == work ? &kernels_[*first] : nullptr;
}

std::vector<const KernelTime*> KernelTimes::sample(std::string_view ops) const {
  constexpr std::size_t most = 512;
  const auto start_of = [&](std::size_t index) {
    return std::string_view(kernels_[index].work.ops).substr(0, ops.size());
  };
  const std::span matches(std::ranges::equal_range(by_work_, ops, {}, start_of));
  const std::size_t count = std::min(matches.size(), most);
  std::vector<const KernelTime*> taken(count);
  for (std::size_t index = 0; index < count; ++index) taken[index] = &kernels_[matches[index * matches.size() / count]];
  return taken;
}

std::string to_string(Basis basis) {
  constexpr std::array names{"estimated", "measured", "simulated"};
  return names.at(static_cast<std::size_t>(basis));
}

double DeviceCosts::roofline_ms(const Work& work) const {
  return launch_us / 1e3 + std::max(work.operations * work.slowdown / gflop_per_s, work.bytes / gb_per_s) / 1e6;
}

double DeviceCosts::kernel_ms(const Work& work) const {
  if (const KernelTime* same = kernels.find(work)) return same->ms / speed;
  const KernelTime* similar = most_similar(kernels, work);
  double timed = 0;
  double roofline = 0;
  for (const KernelTime* kernel : similar != nullptr ? std::vector{similar} : kernels.sample()) {
    timed += kernel->ms;
    roofline += roofline_ms(kernel->work);
  }
  Work priced = work;
  if (similar != nullptr && !similar->knows_slowdown) priced.slowdown = similar->work.slowdown;
  return roofline_ms(priced) * (roofline > 0 ? timed / roofline : 1) / speed;
}

}  // namespace tandem
