// Rewrites that change the order or the bounds of work, against the plans that are made without them.

#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "base/text.h"
#include "kernels/registry.h"
#include "runtime/measure/explain.h"
#include "tests/support/free_sizes.h"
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

Tensor list_of(const Ints& numbers) { return Tensor::of({std::ssize(numbers)}, numbers); }

// The first input's first size is free.
void check_several_batches(GraphBuilder model, Shape shape) {
  std::mt19937 random;
  shape[0] = -1;
  model.inputs = {float_input("x", shape)};
  Executor session(std::make_shared<const Program>(model.build(), Options{.threads = 2}));
  for (const std::int64_t batch : {2, 3, 1, 5, 2}) {
    shape[0] = batch;
    const std::vector inputs{random_floats(shape, random)};
    std::vector<Tensor> actual(model.outputs.size());
    session.run(inputs, actual);
    const std::vector<Tensor> expected = run_fixed(model, {.fuse = false}, inputs);
    for (std::size_t output = 0; output < actual.size(); ++output)
      CHECK(error_between(actual[output], expected[output]) <= 1e-5);
  }
}

TEST_CASE("a Concat writes the channels in the order of the shuffle after it") {
  std::mt19937 random;
  const Shape shape{2, 5, 3, 4};
  const auto is_folded = [&](std::int64_t groups, const Ints& order, std::vector<std::string> outputs = {"y"}) {
    const GraphBuilder model{.inputs = {float_input("x", shape)},
                             .constants = {{"v", random_floats({18, 5, 1, 1}, random)},
                                           {"w", random_floats({18, 5, 1, 1}, random)},
                                           {"apart", list_of({0, groups, -1, 3, 4})},
                                           {"together", list_of({0, 36, 3, 4})}},
                             .nodes = {{"a", "Conv", {"x", "v"}},
                                       {"b", "Conv", {"x", "w"}},
                                       {"c", "Concat", {"a", "b"}, {{"axis", 1}}},
                                       {"g", "Reshape", {"c", "apart"}},
                                       {"t", "Transpose", {"g"}, {{"perm", order}}},
                                       {"y", "Reshape", {"t", "together"}}},
                             .outputs = std::move(outputs)};
    check_several_batches(model, shape);
    const Plan plan = Compiler(model.build(), {}).plan_from_host();
    return std::ranges::count(plan.kernels, "tiled:interleave", &PlannedKernel::name) == 1;
  };
  CHECK(is_folded(2, {0, 2, 1, 3, 4}));
  CHECK_FALSE(is_folded(3, {0, 2, 1, 3, 4}));
  CHECK_FALSE(is_folded(2, {0, 2, 1, 4, 3}));
  CHECK_FALSE(is_folded(2, {0, 2, 1, 3, 4}, {"y", "c"}));
}

TEST_CASE("a convolution is cut where its result is, if each part can then take in its reader") {
  std::mt19937 random;
  const Shape shape{2, 8, 9};
  // Each range is a start, an end and a step.
  const auto is_cut = [&](const Ints& first, const Ints& second, std::vector<std::string> outputs = {"y", "z"}) {
    GraphBuilder model{.inputs = {float_input("x", shape)},
                       .constants = {{"w", random_floats({140, 8, 3}, random)},
                                     {"b", random_floats({140}, random)},
                                     {"axis", list_of({1})}},
                       .nodes = {{"c", "Conv", {"x", "w", "b"}},
                                 {"p", "Slice", {"c", "p0", "p1", "axis", "p2"}},
                                 {"q", "Slice", {"c", "q0", "q1", "axis", "q2"}},
                                 {"y", "Tanh", {"p"}},
                                 {"z", "Sigmoid", {"q"}}},
                       .outputs = std::move(outputs)};
    for (int i = 0; i < 3; ++i) {
      model.constants.insert(model.constants.end(), {concat('p', i), list_of({first[i]})});
      model.constants.insert(model.constants.end(), {concat('q', i), list_of({second[i]})});
    }
    check_several_batches(model, shape);
    return std::ranges::count(kernels_of(model.build()), "Conv+Tanh") == 1;
  };
  CHECK_FALSE(is_cut({0, 64, 1}, {64, 140, 1}));
  CHECK(is_cut({0, 64, 1}, {64, 128, 1}));
  CHECK(is_cut({-64, 140, 1}, {2, 66, 1}));
  CHECK_FALSE(is_cut({0, 64, 1}, {63, 127, 1}));
  CHECK_FALSE(is_cut({0, 128, 2}, {1, 128, 2}));
  CHECK_FALSE(is_cut({64, 0, -1}, {70, 134, 1}));
  CHECK_FALSE(is_cut({0, 64, 1}, {64, 128, 1}, {"y", "z", "q"}));
  CHECK_FALSE(is_cut({0, 64, 1}, {64, 128, 1}, {"y", "z", "c"}));
}

TEST_CASE("weights that two convolutions share are stored once, whatever comes before them") {
  std::mt19937 random;
  const Graph graph =
      GraphBuilder{.inputs = {float_input("x", {1, 64, 4, 4})},
                   .constants = {{"w", random_floats({64, 64, 1, 1}, random)}},
                   .nodes = {{"c", "Conv", {"x", "w"}}, {"r", "Relu", {"c"}}, {"y", "Conv", {"r", "w"}}},
                   .outputs = {"y"}}
          .build();
  CHECK(Compiler(graph, {}).plan_from_host().weights.size() == 1);
}

TEST_CASE("on several threads, the CPU's own kernels share one workspace, for each size of a range") {
  std::mt19937 random;
  const Shape shape{2, 16, 20, 20};
  const GraphBuilder model{.inputs = {float_input("x", shape)},
                           .constants = {{"u", random_floats({48, 16, 3, 3}, random, -0.1F, 0.1F)},
                                         {"v", random_floats({48, 48, 3, 3}, random, -0.1F, 0.1F)}},
                           .nodes = {{"a", "Conv", {"x", "u"}}, {"b", "Conv", {"a", "v"}}, {"y", "Conv", {"b", "v"}}},
                           .outputs = {"y"}};
  std::vector<std::pair<std::size_t, std::size_t>> places;
  for (const Step& step : Compiler(model.build(), {.threads = 2}).plan_from_host().steps) {
    if (step.workspace.bytes > 0) places.emplace_back(step.workspace.offset, step.workspace.bytes);
  }
  CHECK(places == std::vector(3, places.at(0)));
  check_several_batches(model, shape);
}

TEST_CASE("a Pad that adds and removes nothing takes no kernel") {
  const auto kernels = [](const Ints& pads) {
    return kernels_of(GraphBuilder{.inputs = {float_input("x", {4})},
                                   .constants = {{"pads", list_of(pads)}},
                                   .nodes = {{"p", "Pad", {"x", "pads"}}, {"y", "Relu", {"p"}}},
                                   .outputs = {"y"}}
                          .build());
  };
  CHECK(kernels({0, 0}) == std::vector<std::string>{"Relu"});
  CHECK(kernels({1, -1}).front().starts_with("Pad"));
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
