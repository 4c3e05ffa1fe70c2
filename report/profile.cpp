#include "report/profile.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "report/format.h"

namespace tandem {

std::string to_text(const Profile& profile) {
  std::vector<std::vector<std::string>> steps{
      {"node", "op", "device", "kernel", "        ms", "   GFLOP/s", "      GB/s"}};
  std::map<std::string, double> by_kernel;
  for (const ProfiledStep& step : profile) {
    const std::string others = step.nodes.size() > 1 ? concat(" +", step.nodes.size() - 1) : "";
    steps.push_back({step.name() + others, step.op, to_string(step.device), step.kernel, aligned_decimal(step.ms, 4),
                     aligned_decimal(step.gigaflops(), 1), aligned_decimal(step.gigabytes_per_s(), 1)});
    by_kernel[concat(step.kernel, " on ", describe(step.device))] += step.ms;
  }
  std::vector<std::vector<std::string>> totals;
  for (const auto& [kernel, ms] : by_kernel) totals.push_back({kernel, aligned_decimal(ms, 4) + " ms"});
  const bool simulated = std::ranges::any_of(profile, [](auto& step) { return step.device.type == DeviceType::sim; });
  return concat("Steps, each timed by itself (", timing_word(simulated), ")\n", format_table(steps), "\nTotals\n",
                format_table(totals));
}

}  // namespace tandem
