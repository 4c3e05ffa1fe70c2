#include "graph/costs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>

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
const KernelTime* most_similar(const std::vector<KernelTime>& kernels, const Work& work) {
  const KernelTime* best = nullptr;
  double least = 0;
  for (const KernelTime& kernel : kernels) {
    if (leading_op(kernel.work) != leading_op(work)) continue;
    const double distance = unlikeness(kernel.work, work);
    if (best != nullptr && distance >= least) continue;
    best = &kernel;
    least = distance;
  }
  return best;
}

}  // namespace

std::string to_string(Basis basis) {
  constexpr std::array names{"estimated", "measured", "simulated"};
  return names.at(static_cast<std::size_t>(basis));
}

double DeviceCosts::roofline_ms(const Work& work) const {
  return launch_us / 1e3 + std::max(work.operations / gflop_per_s, work.bytes / gb_per_s) / 1e6;
}

double DeviceCosts::kernel_ms(const Work& work) const {
  double timed = 0;
  double roofline = 0;
  const auto learn_from = [&](const KernelTime& kernel) {
    timed += kernel.ms;
    roofline += roofline_ms(kernel.work);
  };
  if (const KernelTime* similar = most_similar(kernels, work)) {
    if (similar->work == work) return similar->ms / speed;
    learn_from(*similar);
  } else {
    std::ranges::for_each(kernels, learn_from);
  }
  return roofline_ms(work) * (roofline > 0 ? timed / roofline : 1) / speed;
}

bool DeviceCosts::has_timed(const Work& work) const { return std::ranges::count(kernels, work, &KernelTime::work) > 0; }

}  // namespace tandem
