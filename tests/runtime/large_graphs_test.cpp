// bench/scaling.py times such graphs at ten times the size.

#include <pthread.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <future>
#include <numeric>

#include "base/text.h"
#include "tests/support/harness.h"

namespace tandem::test {
namespace {

constexpr int many_nodes = 10'000;

// Recursion over `many_nodes` would overflow this stack.
std::vector<float> run_on_small_stack(const GraphBuilder& file, const Options& options, const std::vector<float>& x) {
  std::packaged_task<std::vector<float>()> task(
      [&] { return floats_of(run_once(file.build(), options, {Tensor::of({std::ssize(x)}, x)}).at(0)); });
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  REQUIRE(pthread_attr_setstacksize(&attributes, 256 << 10) == 0);
  auto result = task.get_future();
  const auto call = [](void* work) -> void* {
    (*static_cast<decltype(task)*>(work))();
    return nullptr;
  };
  pthread_t thread{};
  REQUIRE(pthread_create(&thread, &attributes, call, &task) == 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  return result.get();
}

// Nodes "1" to `many_nodes` each apply `op` to the one before and to `operand`. The caller defines "0".
GraphBuilder long_chain(const std::string& op, const Tensor& operand) {
  GraphBuilder file{.constants = {{"operand", operand}}, .outputs = {concat(many_nodes)}};
  for (int node = 1; node <= many_nodes; ++node)
    file.nodes.push_back({concat(node), op, {concat(node - 1), "operand"}});
  return file;
}

TEST_CASE("A deep graph in reverse order runs on a small stack", "[large]") {
  GraphBuilder file = long_chain("Add", Tensor::of<float>({}, {1}));
  file.inputs = {float_input("0", {2})};
  for (int node = 0; node < many_nodes; ++node) {
    file.nodes[node].pin = node / 100 % 2 == 0 ? host_device : sim0;
    file.nodes[node].storage_ids = {node / 4};
  }
  std::ranges::reverse(file.nodes);
  CHECK(run_on_small_stack(file, {.threads = 1}, {0, 5}) == std::vector<float>{many_nodes, many_nodes + 5});
}

TEST_CASE("A deep chain of folded views is let go on a small stack", "[large]") {
  GraphBuilder file = long_chain("Reshape", Tensor::of({1}, Ints{2}));
  file.inputs = {float_input("x", {2})};
  file.constants.emplace_back("0", Tensor::of<float>({1, 2}, {10, 20}));
  file.nodes.push_back({"y", "Add", {"x", concat(many_nodes)}});
  file.outputs = {"y"};
  CHECK(run_on_small_stack(file, {.threads = 1}, {1, 2}) == std::vector<float>{11, 22});
}

TEST_CASE("A wide graph runs on a small stack", "[large]") {
  constexpr int width = many_nodes / 4;
  NodeSpec split{"split", "Split", {"x"}, {{"num_outputs", width}}};
  NodeSpec join{"y", "Concat", {}, {{"axis", 0}}};
  GraphBuilder file{.inputs = {float_input("x", {width})}, .outputs = {"y"}};
  for (int part = 0; part < width; ++part) {
    split.outputs.push_back(concat("part ", part));
    join.inputs.push_back(concat(width - 1 - part));
    file.nodes.push_back({concat(part), "Neg", {split.outputs.back()}});
  }
  file.nodes.insert(file.nodes.end(), {split, join});
  std::vector<float> x(width);
  std::vector<float> expected(width);
  std::iota(x.begin(), x.end(), 0.0F);
  std::iota(expected.begin(), expected.end(), 1.0F - width);
  CHECK(run_on_small_stack(file, {.threads = 1}, x) == expected);
}

}  // namespace
}  // namespace tandem::test
