#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <set>

#include "tests/support/harness.h"

namespace tandem::test {
namespace {

constexpr std::int64_t model_width = 64;

// A weight in each kind of place, and "positions", a part of a table that depends on the length. The convolution is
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

std::set<const std::byte*> weight_addresses(const LoadedPlan& loaded) {
  std::set<const std::byte*> addresses;
  for (const Memory& weight : loaded.weights) addresses.insert(weight.get());
  return addresses;
}

TEST_CASE("a new shape packs no weight again") {
  const Options options{.device = GENERATE(host_device, sim0), .fuse = GENERATE(true, false)};
  const Program program(layer_graph(), options);
  const auto first = plan_of_length(program, 32);
  REQUIRE(weight_addresses(*first).size() >= 3);
  for (const std::int64_t length : {1, 2, 7, 128, 255}) {
    CAPTURE(to_string(*options.device), options.fuse, length);
    CHECK(weight_addresses(*plan_of_length(program, length)) == weight_addresses(*first));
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

TEST_CASE("only the resized plans of recent shapes are kept") {
  const Program program(layer_graph(), Options{.device = sim0, .threads = 1});
  std::vector<std::weak_ptr<const LoadedPlan>> resized;
  for (std::int64_t length = 2; length < 50; ++length) {
    if (const auto loaded = plan_of_length(program, length); loaded->resizing) resized.push_back(loaded);
  }
  REQUIRE(resized.size() > 40);
  CHECK(std::ranges::count_if(resized, [](const auto& pointer) { return !pointer.expired(); }) == 16);
}

TEST_CASE("shapes are given by an input's name, by a glob, or by a size's name") {
  const std::vector<InputSpec> specs{{"ids", DType::int64, {{-1, "batch"}, {-1, "new"}}},
                                     {"past.0", DType::float32, {{-1, "batch"}, {-1, "past"}}},
                                     {"past.1", DType::float32, {{-1, "batch"}, {-1, "past"}}}};
  const auto fixed = [&](const Shapes& shapes) {
    std::string text;
    for (const InputSpec& spec : fix_sizes(specs, shapes)) text += to_string(spec) + ' ';
    return text;
  };
  CHECK(fixed({{"batch", {2}}}) == "int64[2,new] float32[2,past] float32[2,past] ");
  CHECK(fixed({{"past*", {3, 0}}, {"new", {4}}}) == "int64[3,4] float32[3,0] float32[3,0] ");
  CHECK(fixed({{"*", {1, 1}}, {"past*", {1, 5}}, {"past.1", {1, 6}}}) == "int64[1,1] float32[1,5] float32[1,6] ");
  CHECK(error_from([&] { fixed({{"bacth", {1}}}); }).mend() == "did you mean \"batch\"?");
  CHECK(error_from([&] { fixed({{"batch", {1, 2}}}); }).cause() == "\"batch\" is one size, and cannot be [1,2]");
  CHECK(shape_options_for(specs) == "--shape batch=1 --shape new=128 --shape past=128");
  CHECK(shape_options_for({{"x", DType::float32, {{-1}, {3}, {-1}}}}) == "--shape x=1x3x128");
}

}  // namespace
}  // namespace tandem::test
