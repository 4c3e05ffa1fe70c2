#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <set>

#include "tests/support/harness.h"

namespace tandem::test {
namespace {

constexpr std::int64_t model_width = 64;

// A weight in each kind of place, and "positions", which folds to another constant for each length. The convolution is
// pointwise, because the best form of a wider filter depends on the size of the image and on the processor.
Graph layer_graph() {
  std::mt19937 random;
  const auto weight = [&](const Shape& shape) { return random_floats(shape, random, 0.5F, 1); };
  const Attributes first_axis{{"end", std::int64_t{1}}};
  return GraphBuilder{
      .inputs = {float_input("x", {-1, model_width})},
      .constants = {{"table", weight({256, model_width})},
                    {"matrix", weight({model_width, model_width})},
                    {"row", weight({model_width})},
                    {"filter", weight({model_width, model_width, 1, 1})},
                    {"zero", Tensor::of({1}, Ints{0})},
                    {"pictures", Tensor::of({4}, Ints{1, -1, 1, model_width})}},
      .nodes = {{"length", "Shape", {"x"}, first_axis},
                {"positions", "Slice", {"table", "zero", "length"}},
                {"placed", "Add", {"x", "positions"}},
                {"normal", "LayerNormalization", {"placed", "row", "row"}},
                {"turned", "Transpose", {"matrix"}},
                {"product", "MatMul", {"normal", "turned"}},
                {"biased", "Add", {"product", "row"}},
                {"scaled", "Gemm", {"biased", "matrix", "row"}, {{"transB", std::int64_t{1}}, {"beta", 0.5F}}},
                {"picture", "Reshape", {"scaled", "pictures"}},
                {"planes", "Transpose", {"picture"}, {{"perm", Ints{0, 3, 1, 2}}}},
                {"filtered", "Conv", {"planes", "filter"}},
                {"y", "BatchNormalization", {"filtered", "row", "row", "row", "row"}}},
      .outputs = {"y"}}
      .build();
}

std::shared_ptr<const LoadedPlan> plan_of_length(const Program& program, std::int64_t length) {
  const Tensor x({DType::float32, {length, model_width}});
  return program.plan_for(0, std::array{&x}, std::array{host_device});
}

std::set<const std::byte*> lasting_weights(const LoadedPlan& loaded) {
  std::set<const std::byte*> addresses;
  for (std::size_t index = 0; index < loaded.weights.size(); ++index) {
    if (loaded.plan.weights[index].name != "positions") addresses.insert(loaded.weights[index].get());
  }
  return addresses;
}

TEST_CASE("a new shape packs no weight again") {
  const Options options{.device = GENERATE(host_device, sim0), .fuse = GENERATE(true, false)};
  const Program program(layer_graph(), options);
  const auto first = plan_of_length(program, 32);
  REQUIRE(lasting_weights(*first).size() >= 3);
  for (const std::int64_t length : {1, 2, 7, 128, 255}) {
    CAPTURE(to_string(*options.device), options.fuse, length);
    CHECK(lasting_weights(*plan_of_length(program, length)) == lasting_weights(*first));
  }
}

TEST_CASE("sizes that clash at a node are the fault of whoever chose them") {
  const auto sum_of = [](const std::string& size) {
    return R"({"format": "tandem-graph", "version": 1, "opset": 21, "outputs": ["y"],
               "inputs": [{"name": "x", "dtype": "float32", "shape": [)" +
           size + R"(]}],
               "constants": [{"name": "pair", "dtype": "float32", "shape": [2], "values": [1, 2]}],
               "nodes": [{"name": "y", "op": "Add", "inputs": ["x", "pair"]}]})";
  };
  CHECK(error_from([&] { Model::from_memory(sum_of("3")); }).code() == ErrorCode::invalid_model);

  const Model model = Model::from_memory(sum_of("null"));
  const Error error = error_from([&] { Session(model).run({{"x", Tensor::of<float>({3}, {1, 2, 3})}}); });
  CHECK(error.code() == ErrorCode::invalid_argument);
  CHECK(error.where().find("node \"y\"") != std::string::npos);
  CHECK(error_from([&] { model.plan({{"x", {3}}}); }).code() == ErrorCode::invalid_argument);
  CHECK(error_from([&] { model.plan_html({{"x", {3}}}); }).code() == ErrorCode::invalid_argument);
}

TEST_CASE("only the plans of recent shapes are kept, with the constants that are theirs alone") {
  const auto program = std::make_shared<Program>(layer_graph(), Options{.device = sim0, .threads = 1});
  Executor executor(program);
  std::mt19937 random;
  std::vector<std::weak_ptr<const LoadedPlan>> plans;
  std::vector<std::weak_ptr<std::byte>> constants;
  for (std::int64_t length = 2; length < 50; ++length) {
    std::vector<Tensor> outputs(1);
    executor.run(std::vector{random_floats({length, model_width}, random)}, outputs);
    const auto loaded = plan_of_length(*program, length);
    plans.push_back(loaded);
    const auto own = std::ranges::find(loaded->plan->weights, "positions", &Weight::name);
    REQUIRE(own != loaded->plan->weights.end());
    constants.push_back(loaded->weights[own - loaded->plan->weights.begin()]);
  }
  const auto lives = [](const auto& pointer) { return !pointer.expired(); };
  CHECK(std::ranges::count_if(plans, lives) == 16);
  CHECK(std::ranges::count_if(constants, lives) == 16);
}

}  // namespace
}  // namespace tandem::test
