// The outputs' share of a budget, and memory that shrinks again.

#include <sys/mman.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <thread>

#include "runtime/measure/explain.h"
#include "runtime/serve/dispatcher.h"
#include "tests/support/budgets.h"

namespace tandem::test {
namespace {

constexpr std::size_t mebibyte = 1 << 20;

Tensor ones(std::int64_t count) { return Tensor::of({count}, std::vector<float>(count, 1)); }

// "minus" is -x, and "tiled", which takes a second stage, is x twice over. Neither needs an arena.
Graph two_stages(std::int64_t length) {
  return GraphBuilder{.inputs = {float_input("x", {length}), {"repeats", DType::int64, {{1}}}},
                      .nodes = {{"minus", "Neg", {"x"}}, {"tiled", "Tile", {"x", "repeats"}}},
                      .outputs = {"minus", "tiled"}}
      .build();
}

TEST_CASE("a budget covers the outputs that Tandem allocates, until it hands them over", "[budget]") {
  const Graph graph = GraphBuilder{.inputs = {float_input("x", {GENERATE(1000, -1)})},
                                   .nodes = {{"y", "Neg", {"x"}}, {"z", "Abs", {"x"}}},
                                   .outputs = {"y", "z"}}
                          .build();
  const Shapes shapes{{"x", {1000}}};
  const std::vector inputs{ones(1000)};
  const auto load = [&](std::size_t budget) {
    return std::make_shared<Program>(graph, with_budget({}, host_device, budget));
  };

  const auto tight = load(7999);
  Executor executor(tight);
  std::vector<Tensor> outputs(2);
  CHECK(budget_asked_for([&] { explain(tight->compiler(), shapes); }) == 8000);
  CHECK(budget_asked_for([&] { executor.run(inputs, outputs); }) == 8000);
  CHECK_FALSE((outputs[0] || outputs[1]));
  outputs[1] = ones(1000);
  executor.run(inputs, outputs);
  CHECK(floats_of(outputs[0]) == std::vector<float>(1000, -1));
  outputs = std::vector<Tensor>(2);
  CHECK(budget_asked_for([&] { executor.run(inputs, outputs); }) == 8000);  // Now there is a plan for these shapes.

  const auto enough = load(8000);
  CHECK(memory_on(host_device, explain(enough->compiler(), shapes)).output_bytes == 8000);
  std::vector<std::vector<Tensor>> kept(3, std::vector<Tensor>(2));
  Executor roomy(enough);
  for (std::vector<Tensor>& results : kept) roomy.run(inputs, results);
  CHECK(enough->counted_device(host_device)->used() == 0);
}

TEST_CASE("the outputs of all stages share the budget, and a failed run keeps none", "[budget]") {
  const std::vector inputs{ones(1000), Tensor::of({1}, Ints{2})};
  std::vector<Tensor> outputs(2);
  const auto run_under = [&](std::size_t budget) {
    Executor(std::make_shared<Program>(two_stages(1000), with_budget({}, host_device, budget))).run(inputs, outputs);
  };
  CHECK(budget_asked_for([&] { run_under(11'999); }) == 12'000);
  CHECK_FALSE(outputs[0]);
  run_under(12'000);
  CHECK(floats_of(outputs[1]) == std::vector<float>(2000, 1));
}

TEST_CASE("a large output takes the memory of one that was dropped, and never of one that is held", "[executor]") {
  const GraphBuilder model{.inputs = {float_input("x", {-1})}, .nodes = {{"y", "Neg", {"x"}}}, .outputs = {"y"}};
  auto executor = std::make_unique<Executor>(std::make_shared<Program>(model.build(), Options{}));
  const auto run = [&](std::int64_t count, float value) {
    Tensor output;
    executor->run(std::vector{Tensor::of({count}, std::vector(count, value))}, std::span(&output, 1));
    return output;
  };
  const Tensor held = run(32'000, 1);
  run(32'000, 2);
  Tensor grown = run(32'001, 3);
  const std::byte* const address = grown.data();
  std::thread([dropped = std::exchange(grown, {})] {}).join();
  const Tensor rival({DType::float32, {34'001}});  // It would take that memory if it were free.
  const Tensor later = run(33'000, 4);
  CHECK(later.data() == address);
  executor.reset();
  CHECK(floats_of(held) == std::vector<float>(32'000, -1));
  CHECK(floats_of(later) == std::vector<float>(33'000, -4));
}

TEST_CASE("check_output can refuse an output before it is allocated", "[executor]") {
  Executor executor(std::make_shared<Program>(two_stages(-1), Options{}));
  std::map<std::size_t, Shape> seen;
  const RunOptions options{.check_output = [&](std::size_t index, const TensorType& type) {
    seen[index] = type.shape;
    if (type.count() > 100) throw std::length_error("too large");
  }};
  const auto run = [&](std::int64_t repeats) {
    std::vector<Tensor> outputs(2);
    seen.clear();
    executor.run(std::vector{ones(10), Tensor::of({1}, Ints{repeats})}, outputs, options);
  };
  CHECK_THROWS_AS(run(10'000'000'000), std::length_error);
  for (int round = 0; round < 2; ++round) {
    run(3);
    CHECK(seen == std::map<std::size_t, Shape>{{0, {10}}, {1, {30}}});
  }
}

// Sums the softmax of x, which is 1. That value lies in the arena or, with `carries`, waits for a second stage.
class Summer {
 public:
  Summer(DeviceId device, bool carries)
      : program(meter.load(GraphBuilder{.inputs = {float_input("x", {-1}), {"shape", DType::int64, {{1}}}},
                                        .nodes = {{"shares", "Softmax", {"x"}},
                                                  carries ? NodeSpec{"same", "Reshape", {"shares", "shape"}}
                                                          : NodeSpec{"same", "Identity", {"shares"}},
                                                  {"sum", "ReduceSum", {"same"}}},
                                        .outputs = {"sum"}}
                               .build(),
                           {.device = device, .threads = 1, .fuse = false})) {}

  // `runner` is an Executor or a Dispatcher.
  template <class Runner>
  static void run(Runner& runner, std::size_t bytes, int times = 1, const RunOptions& options = {}) {
    const std::vector inputs{ones(static_cast<std::int64_t>(bytes / sizeof(float))), Tensor::of({1}, Ints{-1})};
    for (int time = 0; time < times; ++time) {
      std::vector<Tensor> outputs(1);
      runner.run(inputs, outputs, options);
      REQUIRE(std::abs(floats_of(outputs[0])[0] - 1) < 1e-3);
    }
  }

  const Meter meter;
  const std::shared_ptr<const Program> program;
};

TEST_CASE("what one large run grew shrinks when small ones follow, and sizes that alternate settle", "[executor]") {
  const DeviceId device = GENERATE(host_device, sim0);
  const Summer summer(device, GENERATE(false, true));
  Executor executor(summer.program);
  const auto cycle = [&](int small_runs) {
    Summer::run(executor, 2 * mebibyte);
    CHECK(summer.meter.now(device) >= 2 * mebibyte);
    Summer::run(executor, 64, small_runs);
  };
  const auto is_steady = [&](int small_runs) {
    const std::size_t before = summer.meter.allocations();
    cycle(small_runs);
    return summer.meter.allocations() == before;
  };
  cycle(15);
  CHECK(is_steady(15));
  for (int round = 0; round < 3; ++round) cycle(40);
  CHECK(is_steady(40));
  cycle(65);
  for (const DeviceId each : {host_device, device}) CHECK(summer.meter.now(each) < 4096);
}

TEST_CASE("the mask that one long request needed goes when short ones follow", "[executor]") {
  const auto program = std::make_shared<Program>(
      GraphBuilder{.inputs = {float_input("x", {1, 1, -1, 1})},
                   .nodes = {{"y", "Attention", {"x", "x", "x"}, {{"is_causal", 1}, {"softcap", 30.0F}}}},
                   .outputs = {"y"}}
          .build(),
      Options{.threads = 1});
  Executor executor(program);
  const auto run = [&](std::int64_t length) {
    std::vector<Tensor> outputs(1);
    executor.run(std::vector{Tensor::of({1, 1, length, 1}, std::vector<float>(length))}, outputs);
  };
  const auto plan_is_kept = [&] {
    const Tensor x({DType::float32, {1, 1, 1024, 1}});
    return program->foresee_outputs(0, std::array{&x}, std::array{host_device}).empty();
  };
  run(1024);
  REQUIRE(plan_is_kept());
  for (int index = 0; index < 20; ++index) run(2);
  CHECK_FALSE(plan_is_kept());
}

TEST_CASE("a pool also shrinks the Sessions that a light load never reaches", "[pool]") {
  const Summer summer(host_device, false);
  Dispatcher pool(summer.program, {.sessions = 2});
  // The large run starts while a small one has the first Session.
  const auto run_large = [&](std::size_t /*index*/, const TensorType& /*type*/) { Summer::run(pool, 2 * mebibyte); };
  Summer::run(pool, 64, 1, {.check_output = run_large});
  CHECK(summer.meter.now(host_device) >= 2 * mebibyte);
  Summer::run(pool, 64, 16);
  CHECK(summer.meter.now(host_device) < 4096);
}

TEST_CASE("a Session's pages go back to the system, even if the allocator keeps them") {
  const auto host = open_device(host_device, {});
  const std::size_t pages = mebibyte / getpagesize();
  Memory memory = allocate_pages(*host, mebibyte);
  std::byte* const start = memory.get();
  std::fill_n(start, mebibyte, std::byte{1});
  std::vector<unsigned char> resident(pages);
  memory.reset();
  const bool is_unmapped = mincore(start, mebibyte, resident.data()) != 0;
  CHECK((is_unmapped || std::ranges::count_if(resident, [](int flags) { return flags % 2 == 1; }) <= 2));
}

}  // namespace
}  // namespace tandem::test
