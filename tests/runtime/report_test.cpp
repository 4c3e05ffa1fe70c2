#include <tandem/plan_summary.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <numeric>

#include "report/timing.h"

namespace tandem {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("a plan reads as three tables") {
  constexpr DeviceId gpu{DeviceType::cuda, 0};
  const PlanSummary plan{
      .nodes = {{"conv", "Conv", gpu, "pinned in the file", "conv"}, {"relu", "Relu", gpu, "a rule", "conv", "conv"}},
      .copies = {{"relu", gpu, host_device, 6272}, {"w", host_device, gpu, 2304, PlanSummary::CopyKind::weight}},
      .devices = {{host_device, 0, 512, 256}, {gpu, 2304, 3 << 20, 1 << 20, 1 << 20, true}}};
  CHECK(to_text(plan) == R"(Nodes
  node  op    device  reason              kernel
  conv  Conv  cuda:0  pinned in the file  conv
  relu  Relu  cuda:0  a rule              fused into conv

Copies in each run
  value  kind      from    to     size
  relu   internal  cuda:0  cpu:0  6.1 KiB
Copied to cuda:0 once, at load: 1 weight, 2.3 KiB

Memory
  device  weights  arena    lower bound
  cpu:0   0 B      512 B    256 B
  cuda:0  2.3 KiB  3.0 MiB  1.0 MiB      estimated: the device is absent
Storage ids are kept on cuda:0: replanning would save 2.0 MiB
)");
  CHECK_THAT(to_json(plan), ContainsSubstring(R"("estimated": true)") && !ContainsSubstring("simulated"));
}

TEST_CASE("names stay text in a report, and sim is called simulated") {
  const PlanSummary plan{.nodes = {{"a\x1b[2J\n\"\xff", "Relu", {DeviceType::sim, 0}, "why"}}};
  CHECK_THAT(to_text(plan), ContainsSubstring(R"(a\x1b[2J\x0a")") && ContainsSubstring("simulated"));
  CHECK_THAT(to_json(plan), ContainsSubstring(R"("a\u001b[2J\n\"\ufffd")") && ContainsSubstring("simulated"));
}

TEST_CASE("a timing gives the median and the nearest rank") {
  CHECK(Timing{.run_ms = {7}}.p99_ms() == 7);
  CHECK(Timing{.run_ms = {1, 2, 9}}.median_ms() == 2);
  Timing timing{.run_ms = std::vector<double>(200)};
  std::iota(timing.run_ms.begin(), timing.run_ms.end(), 1);
  CHECK(timing.median_ms() == 100.5);
  CHECK(timing.p99_ms() == 198);
}

}  // namespace tandem
