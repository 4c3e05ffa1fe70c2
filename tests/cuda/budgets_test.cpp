#include "tests/support/budgets.h"

#include <catch2/catch_test_macros.hpp>

#include "tests/cuda/support.h"

namespace tandem::test {
namespace {

TEST_CASE("random graphs keep falling budgets on a GPU, and their results", "[cuda][budget]") {
  const DeviceId gpu = gpus(1).back();
  unsigned streaming = 0;
  for (unsigned seed = 3000; seed < 3000 + seed_count / 4; ++seed) {
    CAPTURE(seed);
    streaming += check_falling_budgets(RandomCase(seed, {host_device, gpu, gpu}), gpu);
  }
  CHECK(streaming >= seed_count / 16);
}

TEST_CASE("an encoder with its products pinned to a GPU runs in a quarter of its weights' size", "[cuda][budget]") {
  check_encoder_in_a_quarter(gpus(1).back(), {.threads = 1});
}

TEST_CASE("captured graphs replay on streamed weights, in a GPU that has only the budget", "[standin][budget]") {
  standin::Controls& controls = standins();
  const GraphBuilder file = encoder(2, 8);
  const Options options{.device = cuda0, .threads = 1, .cuda_graphs = true};
  const std::size_t budget = budget_asked_for([&] { Program(file.build(), with_budget(options, cuda0, 0)); });
  const std::size_t free_bytes = controls.set_free_bytes(0, budget);
  const int objects = controls.counters().live_objects;
  CHECK_NOTHROW([&] {
    CHECK(error_from([&] { Program(file.build(), options); }).code() == ErrorCode::out_of_memory);
    Executor executor(std::make_shared<Program>(file.build(), with_budget(options, cuda0, budget)));
    CHECK(solves_encoder(executor, file, 8));
    const standin::Counters warm = controls.counters();
    for (int run = 0; run < 2; ++run) CHECK(solves_encoder(executor, file, 8));
    CHECK(controls.counters().launches == warm.launches);
    CHECK(controls.counters().graph_launches > warm.graph_launches);
  }());
  CHECK(controls.counters().live_objects == objects);
  controls.set_free_bytes(0, free_bytes);
}

}  // namespace
}  // namespace tandem::test
