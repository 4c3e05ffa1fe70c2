// Rewrites that change the order of work, against the plans that are made without them.

#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "base/text.h"
#include "kernels/registry.h"
#include "runtime/measure/explain.h"
#include "tests/support/harness.h"

namespace tandem::test {
namespace {

std::vector<std::string> kernels_of(const Graph& graph, const Options& options = {}) {
  std::vector<std::string> all;
  for (const PlannedKernel& kernel : Compiler(graph, options).plan_from_host().kernels) {
    if (!kernel.nodes.empty()) all.push_back(kernel.ops);
  }
  return all;
}

TEST_CASE("an average pool goes before a pointwise convolution, unless that would change the answer") {
  std::mt19937 random;
  const Tensor weights = random_floats({12, 20, 1, 1}, random);
  const Tensor image = random_floats({2, 20, 7, 9}, random);
  const auto first_kernel = [&](std::int64_t pad, std::vector<std::string> outputs = {"y"},
                                const Options& options = {}) {
    const Attributes window{{"kernel_shape", Ints{2, 3}},
                            {"strides", Ints{2, 2}},
                            {"pads", Ints(4, pad)},
                            {"ceil_mode", 1},
                            {"count_include_pad", 1}};
    const Graph graph = GraphBuilder{.inputs = {float_input("x", image.shape())},
                                     .constants = {{"w", weights}, {"b", random_floats({12}, random)}},
                                     .nodes = {{"c", "Conv", {"x", "w", "b"}}, {"y", "AveragePool", {"c"}, window}},
                                     .outputs = std::move(outputs)}
                            .build();
    const Tensor result = run_once(graph, options, {image})[0];
    const Tensor expected = run_once(graph, {.fuse = false}, {image})[0];
    if (std::isfinite(weights.values<float>()[0])) CHECK(error_between(result, expected) <= 1e-5);
    return kernels_of(graph, options).front();
  };
  CHECK(first_kernel(0) == "AveragePool");
  CHECK(first_kernel(1) == "Conv");
  CHECK(first_kernel(0, {"y", "c"}) == "Conv");
  CHECK(first_kernel(0, {"y"}, {.place = {{"y", sim0}}}) == "Conv");
  weights.values<float>()[0] = INFINITY;
  CHECK(first_kernel(0) == "Conv");
}

TEST_CASE("a sum of many layers' results does not keep them all in memory") {
  std::mt19937 random;
  GraphBuilder file{.inputs = {float_input("a0", {64, 64})}, .constants = {{"w", random_floats({64, 64}, random)}}};
  constexpr int layers = 8;
  for (int i = 1; i <= layers; ++i) file.nodes.push_back({concat('a', i), "MatMul", {concat('a', i - 1), "w"}});
  file.nodes.push_back({"end", "Relu", {concat('a', layers)}});
  for (int i = 2; i <= layers; ++i)
    file.nodes.push_back({concat('s', i), "Add", {i == 2 ? "a1" : concat('s', i - 1), concat('a', i)}});
  file.outputs = {"end", concat('s', layers)};
  CHECK(explain(Compiler(file.build(), {})).devices.front().arena_bytes <= 3 * 64 * 64 * sizeof(float));
}

TEST_CASE("a convolution is told that its input comes from a ReLU, also through a Concat") {
  std::mt19937 random;
  const auto kernel_after = [&](const std::string& activation) {
    const Graph graph = GraphBuilder{.inputs = {float_input("x", {1, 32, 4, 5})},
                                     .constants = {{"w", random_floats({128, 64, 1, 3}, random)}},
                                     .nodes = {{"r", "Relu", {"x"}},
                                               {"a", activation, {"x"}},
                                               {"c", "Concat", {"r", "a"}, {{"axis", 1}}},
                                               {"y", "Conv", {"c", "w"}}},
                                     .outputs = {"y"}}
                            .build();
    return explain(Compiler(graph, {})).nodes.back().kernel;
  };
  CHECK(kernel_after("Relu") == "tiled:gathered");
  CHECK(kernel_after("Tanh") == "onednn:conv");
}

}  // namespace
}  // namespace tandem::test
