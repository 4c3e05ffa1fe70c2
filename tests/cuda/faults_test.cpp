#include "tests/support/faults.h"

#include <catch2/catch_test_macros.hpp>

#include "tests/cuda/support.h"

namespace tandem::test {
namespace {

TEST_CASE("each allocation, copy and launch on a GPU may fail, and nothing leaks or hangs", "[standin][faults]") {
  gpus(2);
  standin::Controls& controls = standins();
  Tripwire tripwire;
  controls.set_calls_fail([&] { return tripwire.trips(); });
  const std::shared_ptr<void> restore(nullptr, [&](void* /*nothing*/) { controls.set_calls_fail({}); });
  const FaultyMachine machine{
      cuda0, cuda1,
      [](const Graph& graph, const Options& options) { return std::make_shared<Program>(graph, options); },
      [&] { return controls.counters().live_objects; }};
  CHECK(sweep_faults(machine, tripwire, {.threads = 1, .cuda_graphs = true}, false) > 100);
}

}  // namespace
}  // namespace tandem::test
