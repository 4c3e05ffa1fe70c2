#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <sstream>

#include "kernels/registry.h"
#include "planner/rewrite/recognize.h"
#include "runtime/measure/explain.h"
#include "tests/support/harness.h"

namespace tandem::test {
namespace {

// Each line is a node's name, operator and inputs. Numbers are constants. The last node is the output.
Graph spelled_out(const std::vector<std::string>& lines) {
  std::mt19937 random;
  GraphBuilder file{
      .inputs = {float_input("x", {2, 3, 16, 16}), float_input("other", {2, 3, 16, 16}), float_input("mask", {16, 16})},
      .constants = {{"gamma", random_floats({16}, random)},
                    {"beta", random_floats({16}, random)},
                    {"last", Tensor::of<std::int64_t>({1}, {-1})},
                    {"windows", random_floats({1, 2, 1, 16, 16}, random)},
                    {"images", random_floats({2, 1, 1, 16, 16}, random)},
                    {"as_windows", Tensor::of<std::int64_t>({5}, {1, 2, 3, 16, 16})},
                    {"as_images", Tensor::of<std::int64_t>({5}, {2, 1, 3, 16, 16})},
                    {"as_heads", Tensor::of<std::int64_t>({4}, {2, 3, 16, 16})},
                    {"rows", Tensor::of<std::int64_t>({1}, {2})}}};
  for (const std::string& line : lines) {
    std::istringstream words(line);
    NodeSpec& spec = file.nodes.emplace_back();
    words >> spec.name >> spec.op;
    for (std::string word; words >> word;) {
      const bool is_number = std::isdigit(word.back()) != 0;
      spec.inputs.push_back(is_number ? spec.name + word : word);
      if (is_number) file.constants.emplace_back(spec.inputs.back(), Tensor::of<float>({}, {std::stof(word)}));
    }
  }
  file.outputs = {file.nodes.back().name};
  return file.build();
}

// Checks the result against the unfused one. The first query's keys are all masked if `masks_a_row`.
std::size_t kernels_for(const std::vector<std::string>& lines, const Options& options = {}, bool masks_a_row = false) {
  const Graph graph = spelled_out(lines);
  std::mt19937 random;
  const std::vector inputs{random_floats({2, 3, 16, 16}, random, -3, 3), random_floats({2, 3, 16, 16}, random),
                           random_floats({16, 16}, random)};
  if (masks_a_row) std::ranges::fill(inputs[2].values<float>().first(16), -INFINITY);
  CHECK(error_between(run_once(graph, options, inputs)[0], run_once(graph, {.fuse = false}, inputs)[0]) <= 1e-5);
  const Plan plan = Compiler(graph, options).plan_from_host();
  return std::ranges::count_if(plan.kernels, [](const PlannedKernel& kernel) { return !kernel.nodes.empty(); });
}

bool has_whole(const std::vector<std::string>& lines, std::string_view op) {
  const Graph graph = spelled_out(lines);
  kernels_for(lines);
  const Compiler compiler(graph, {});
  TypedGraph typed = compiler.specialize(compiler.staging().stages.front(), compiler.host_inputs());
  recognize_operators(typed, compiler.targets());
  return std::ranges::any_of(typed.nodes, [&](const TypedNode& node) { return node.calls.front().is(op); });
}

TEST_CASE("GELU and SiLU are recognised as exporters write them, and their near misses are not") {
  CHECK(has_whole({"d Div x 1.4142135", "e Erf d", "a Add e 1", "m Mul x a", "y Mul m 0.5"}, "Gelu"));
  CHECK(has_whole({"h Mul 0.5 x", "d Mul x 0.70710678", "e Erf d", "a Add 1 e", "y Mul a h"}, "Gelu"));
  CHECK_FALSE(has_whole({"d Div x 1.41", "e Erf d", "a Add e 1", "m Mul x a", "y Mul m 0.5"}, "Gelu"));
  CHECK_FALSE(has_whole({"d Div 1.4142135 x", "e Erf d", "a Add e 1", "m Mul x a", "y Mul m 0.5"}, "Gelu"));
  CHECK_FALSE(has_whole({"d Div x 1.4142135", "e Erf d", "a Add e 1", "m Mul other a", "y Mul m 0.5"}, "Gelu"));
  CHECK(has_whole({"s Sigmoid x", "y Mul x s"}, "Swish"));
  CHECK_FALSE(has_whole({"s Sigmoid x", "y Mul other s"}, "Swish"));
  CHECK_FALSE(has_whole({"s HardSigmoid x", "y Mul x s"}, "HardSwish"));
}

TEST_CASE("layer normalisation is recognised only over the last axis, and only within a device") {
  const auto normalization = [](const std::string& axes, const std::string& square) -> std::vector<std::string> {
    return {"mean ReduceMean x " + axes,
            "c Sub x mean",
            "square " + square,
            "v ReduceMean square " + axes,
            "g Add v 0.25",
            "root Sqrt g",
            "n Div c root",
            "m Mul n gamma",
            "y Add m beta"};
  };
  CHECK(kernels_for(normalization("last", "Pow c 2")) == 1);
  CHECK(kernels_for(normalization("last", "Mul c c")) == 1);
  CHECK(kernels_for(normalization("last", "Pow x 2")) > 1);
  CHECK(kernels_for(normalization("rows", "Pow c 2")) > 1);
  CHECK(kernels_for(normalization("last", "Pow c 2"), {.place = {{"root", sim0}}}) > 1);
  CHECK(kernels_for({"thin ReduceMax x last", "mean ReduceMean thin last", "c Sub thin mean", "square Mul c c",
                     "v ReduceMean square last", "g Add v 0.25", "root Sqrt g", "n Div c root", "m Mul n gamma",
                     "y Add m beta"}) > 2);
  for (const auto& entry : explain(Compiler(spelled_out(normalization("last", "Pow c 2")), {})).nodes) {
    CHECK(entry.kernel == "tiled:normalize");
  }
}

TEST_CASE("RMS normalisation is recognised however it takes the root, with or without a scale") {
  using Lines = std::vector<std::string>;
  for (const Lines& ending : {Lines{"r Sqrt g", "n Div x r"}, Lines{"r Sqrt g", "i Reciprocal r", "n Mul x i"},
                              Lines{"r Sqrt g", "i Div 1 r", "n Mul i x"}, Lines{"i Pow g -0.5", "n Mul x i"}}) {
    Lines lines{"square Pow x 2", "v ReduceMean square last", "g Add v 0.25"};
    lines.insert(lines.end(), ending.begin(), ending.end());
    CHECK(kernels_for(lines) == 1);
    lines.emplace_back("y Mul gamma n");
    CHECK(kernels_for(lines) == 1);
    lines[0] = "square Pow other 2";
    CHECK_FALSE(has_whole(lines, "RMSNormalization"));
  }
  CHECK_FALSE(
      has_whole({"square Mul x x", "v ReduceMean square last", "g Add v 0.25", "r Sqrt g", "i Div 2 r", "n Mul i x"},
                "RMSNormalization"));
}

TEST_CASE("attention is recognised with its scale anywhere, and with PyTorch's guard for masked rows") {
  CHECK(kernels_for({"s MatMul x other", "d Div s 4", "m Add mask d", "p Softmax m", "y MatMul p x"}) == 1);
  CHECK(kernels_for({"q Mul x 0.5", "k Mul other 0.5", "s MatMul q k", "p Softmax s", "y MatMul p x"}) == 1);
  CHECK(kernels_for({"s MatMul x other", "m Add s mask", "p Softmax m", "n IsNaN p", "g Where n 0 p", "y MatMul g x"},
                    {}, true) == 1);
  CHECK(kernels_for({"s MatMul x other", "m Add s mask", "p Softmax m", "n IsNaN p", "g Where n 1 p", "y MatMul g x"},
                    {}, true) > 1);
  CHECK(kernels_for({"s MatMul x other", "m Add s mask", "d Div m 4", "p Softmax d", "y MatMul p x"}) > 1);
}

TEST_CASE("attention in shifted windows is recognised with both its masks") {
  const auto attention = [](const std::string& cut) -> std::vector<std::string> {
    return {"s MatMul x other",     "b Add s mask", "c Reshape b as_" + cut, "m Add c " + cut,
            "j Reshape m as_heads", "p Softmax j",  "y MatMul p x"};
  };
  CHECK(has_whole(attention("windows"), "DotProductAttention"));
  CHECK_FALSE(has_whole(attention("images"), "DotProductAttention"));
}

}  // namespace
}  // namespace tandem::test
