#include <catch2/catch_test_macros.hpp>

#include "base/text.h"
#include "runtime/compile/loader.h"
#include "tests/support/budgets.h"
#include "tests/support/tvm_files.h"

namespace tandem::test {

TEST_CASE("more weights are streamed to make room for workspaces", "[budget]") {
  constexpr std::int64_t size = 4096;
  constexpr std::size_t bytes = size * sizeof(float);
  constexpr int layers = 8;
  auto next_entry = [id = 0]() mutable { return std::vector<TvmEntry>{{{size}, id++, static_cast<int>(sim0.type)}}; };
  std::vector<TvmNode> nodes{{"x", "", {}, next_entry()}};
  TvmWeights weights;
  for (int layer = 0; layer < layers; ++layer) {
    nodes.push_back({concat('p', layer), "", {}, next_entry()});
    weights[nodes.back().name] = Tensor::of({size}, Floats(size, static_cast<float>(1 << layer)));
    nodes.push_back({concat("sum", layer), "add_flat", {2 * layer, 2 * layer + 1}, next_entry()});
  }
  nodes.push_back({"y", "reverse", {2 * layers}, next_entry()});  // Doubles, in two workspaces as large as a weight.
  const Scratch scratch;
  Options options{.storage = Storage::replan, .threads = 1};
  options.params = scratch.write("model.params", tvm_params(weights));
  options.lib = tvm_library("llvm");
  const Graph graph =
      load_model(scratch.write("graph.json", tvm_graph(nodes, {2 * layers + 1})), options, Purpose::run);

  const auto solves = [&](Executor& executor) {
    std::vector<Tensor> outputs(1);
    executor.run(std::vector{Tensor::of({size}, Floats(size, 3))}, outputs);
    return floats_of(outputs[0]) == Floats(size, 2 * (3 + 255));
  };
  const Meter meter;
  Executor executor(meter.load(graph, with_budget(options, sim0, 8 * bytes)));
  REQUIRE(meter.peak(sim0) == 8 * bytes);
  for (int run = 0; run < 2; ++run) CHECK(solves(executor));
  const std::size_t allocations = meter.allocations();
  CHECK(solves(executor));
  CHECK(meter.allocations() == allocations);
  CHECK(meter.peak(sim0) == 8 * bytes);

  Executor cramped(std::make_shared<Program>(graph, with_budget(options, sim0, 4 * bytes)));
  CHECK(budget_asked_for([&] { solves(cramped); }) == 5 * bytes);
  Executor enough(std::make_shared<Program>(graph, with_budget(options, sim0, 5 * bytes)));
  CHECK(solves(enough));
}

}  // namespace tandem::test
