// What ONNX's own tests of these operators leave out.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "tests/graph/calls.h"
#include "tests/support/harness.h"

namespace tandem::test {
namespace {

template <class T>
Tensor flat(const std::vector<T>& values) {
  return Tensor::of({std::ssize(values)}, values);
}

Tensor zeros(const Shape& shape, DType dtype = DType::float32) {
  const Tensor tensor({dtype, shape});
  std::fill_n(tensor.data(), tensor.bytes(), std::byte{});
  return tensor;
}

Ints int64s_of(const Tensor& tensor) {
  return {tensor.values<std::int64_t>().begin(), tensor.values<std::int64_t>().end()};
}

// The last output of one node on the CPU. Its first input comes from the run, and the others are constants.
Tensor result_of(const std::string& op, const std::vector<Tensor>& inputs, const Attributes& attrs = {}) {
  GraphBuilder file{
      .inputs = {float_input("x", inputs[0].shape())}, .nodes = {{"y", op, {"x"}, attrs}}, .outputs = {"y"}};
  file.inputs[0].dtype = inputs[0].dtype();
  for (std::size_t i = 1; i < inputs.size(); ++i) {
    file.nodes[0].inputs.push_back(inputs[i] ? concat("in", i) : "");
    if (inputs[i]) file.constants.emplace_back(concat("in", i), inputs[i]);
  }
  if (op == "TopK") file.nodes[0].outputs = {"values", "y"};
  return run_once(file.build(), {.threads = 2}, {inputs[0]})[0];
}

TEST_CASE("What follows NonZero is planned for each number of results, on any devices") {
  const unsigned on_sim = GENERATE(range(0U, 8U));
  const Graph graph = GraphBuilder{.inputs = {float_input("x", {2, -1})},
                                   .nodes = {{"positive", "Relu", {"x"}},
                                             {"found", "NonZero", {"positive"}},
                                             {"tuples", "Transpose", {"found"}},
                                             {"y", "GatherND", {"positive", "tuples"}}},
                                   .outputs = {"y", "found"}}
                          .build();
  Options options{.sim = {.awkward_seed = on_sim}};
  unsigned bit = 1;
  for (const char* name : {"positive", "found", "y"}) {
    options.place.push_back({name, (on_sim & bit) != 0 ? sim0 : host_device});
    bit *= 2;
  }
  Executor executor(std::make_shared<Program>(graph, options));
  const auto check_run = [&](const Floats& x, const Floats& y, const Ints& found) {
    std::vector<Tensor> outputs(2);
    executor.run(std::vector{Tensor::of({2, std::ssize(x) / 2}, x)}, outputs);
    CHECK(floats_of(outputs[0]) == y);
    CHECK(outputs[1].shape() == Shape{2, std::ssize(y)});
    CHECK(int64s_of(outputs[1]) == found);
  };
  check_run({-1, 2, 3, 0}, {2, 3}, {0, 1, 1, 0});
  check_run({-1, 0, -3, 0}, {}, {});
  check_run({1, 2, 3, 4}, {1, 2, 3, 4}, {0, 0, 1, 1, 0, 1, 0, 1});
  check_run({}, {}, {});
  check_run({5, 0, 0, 6}, {5, 6}, {0, 1, 0, 1});
}

TEST_CASE("NonZero of constants and of shapes needs no cut") {
  const Graph graph =
      GraphBuilder{.inputs = {float_input("x", {-1, 0, 3})},
                   .constants = {{"none", zeros({3})}},
                   .nodes = {{"shape", "Shape", {"x"}}, {"y", "NonZero", {"shape"}}, {"z", "NonZero", {"none"}}},
                   .outputs = {"y", "z"}}
          .build();
  CHECK(Compiler(graph, {}).staging().stages.size() == 1);
  const std::vector<Tensor> outputs = run_once(graph, {}, {zeros({4, 0, 3})});
  CHECK(int64s_of(outputs[0]) == Ints{0, 2});
  CHECK(outputs[1].shape() == Shape{1, 0});
}

TEST_CASE("Empty tensors and scalars pass through the indexing operators") {
  const Tensor empty = zeros({0, 4, 2, 2});
  const Tensor scalar = Tensor::of<float>({}, {3});
  const Tensor boxes = zeros({1, 2, 4});
  CHECK(result_of("ArgMax", {empty}, {{"axis", 1}}).shape() == Shape{0, 1, 2, 2});
  CHECK(result_of("DepthToSpace", {empty}, {{"blocksize", 2}}).shape() == Shape{0, 1, 4, 4});
  CHECK(result_of("SpaceToDepth", {empty}, {{"blocksize", 2}}).shape() == Shape{0, 16, 1, 1});
  CHECK(result_of("Resize", {empty, {}, flat<float>({1, 1, 2, 2})}).shape() == Shape{0, 4, 4, 4});
  CHECK(result_of("Tile", {boxes, flat(Ints{3, 0, 1})}).shape() == Shape{3, 0, 4});
  CHECK(result_of("TopK", {boxes, flat(Ints{0})}).shape() == Shape{1, 2, 0});
  CHECK(result_of("NonMaxSuppression", {boxes, zeros({1, 1, 2})}).shape() == Shape{0, 3});
  CHECK(result_of("NonMaxSuppression", {zeros({1, 0, 4}), zeros({1, 1, 0}), flat(Ints{5})}).shape() == Shape{0, 3});
  CHECK(result_of("NonZero", {scalar}).shape() == Shape{0, 1});
  CHECK(floats_of(result_of("Tile", {scalar, flat(Ints{})})) == Floats{3});
  CHECK(floats_of(result_of("ConvTranspose", {zeros({1, 0, 2}), zeros({0, 1, 1}), flat<float>({7})})) == Floats{7, 7});
}

TEST_CASE("The indexing operators refuse what has no meaning") {
  const auto refuses = [](const std::string& op, const std::vector<Tensor>& inputs, const std::string& cause,
                          const Attributes& attrs = {}) {
    CHECK_THAT(error_from([&] { result_of(op, inputs, attrs); }).cause(), Catch::Matchers::ContainsSubstring(cause));
  };
  const Tensor x = zeros({1, 2, 3});
  refuses("ArgMin", {zeros({0, 2})}, "no element to choose");
  refuses("ConvTranspose", {x, zeros({3, 2, 1})}, "has 2 channels");
  refuses("ConvTranspose", {x, zeros({2, 2, 1})}, "the pads take 4", {{"pads", Ints{2, 2}}});
  refuses("DepthToSpace", {zeros({1, 6, 1, 1})}, "blocks of 4", {{"blocksize", 2}});
  refuses("GatherElements", {x, zeros({1, 3, 3}, DType::int64)}, "exceed the data");
  refuses("GatherND", {x, flat(Ints{0, 2})}, "outside axes 0 to 1");
  refuses("GatherND", {x, flat(Ints{0, 0, 0, 0})}, "holds 4");
  refuses("ScatterND", {x, flat(Ints{0, 1}), zeros({2})}, "input 2 is float32[2]");
  refuses("ScatterND", {x, flat(Ints{0, -3}), zeros({3})}, "outside axes 0 to 1");
  refuses("NonMaxSuppression", {zeros({1, 2, 4}), x}, "input 0 is float32[1,2,4]");
  refuses("Resize", {x}, "neither scales nor sizes");
  refuses("Resize", {x, {}, flat<float>({1, 1, NAN})}, "NaN");
  refuses("Resize", {x, {}, flat<float>({1, 1, 1e30F})}, "too long");
  refuses("Resize", {zeros({0}), {}, {}, flat(Ints{2})}, "cannot resize the empty");
  refuses("Tile", {x, flat(Ints{1, -1, 1})}, "holds -1");
  refuses("TopK", {x, flat(Ints{4})}, "holds 4");
}

TEST_CASE("TopK orders wide integers exactly, NaN first, and both zeros alike") {
  constexpr std::int64_t large = std::int64_t{1} << 60;
  CHECK(int64s_of(result_of("TopK", {flat(Ints{large, -large, large + 1}), flat(Ints{3})})) == Ints{2, 0, 1});
  const Tensor x = flat<float>({-0.0F, -2, NAN, 0, INFINITY, -1});
  CHECK(int64s_of(result_of("TopK", {x, flat(Ints{6})})) == Ints{2, 4, 0, 3, 5, 1});
  CHECK(int64s_of(result_of("TopK", {x, flat(Ints{4})}, {{"largest", 0}})) == Ints{1, 5, 0, 3});
}

TEST_CASE("TopK of a long line is the head of its stable sort, and NonZero finds each place in order") {
  constexpr std::int64_t length = 1301;
  Floats numbers(length);
  for (std::int64_t i = 0; i < length; ++i) numbers[i] = i % 400 == 1 ? NAN : static_cast<float>(i * i % 97 - 40);
  const auto rank_of = [&](std::int64_t i) { return std::isnan(numbers[i]) ? INFINITY : numbers[i]; };
  for (const int largest : {0, 1}) {
    Ints order(length);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](std::int64_t i) { return largest ? -rank_of(i) : rank_of(i); });
    for (const std::int64_t k : {1, 2, 50, 1300, 1301}) {
      CHECK(int64s_of(result_of("TopK", {flat(numbers), flat(Ints{k})}, {{"largest", largest}})) ==
            Ints(order.begin(), order.begin() + k));
    }
  }
  const Tensor x = zeros({3, length});
  for (const std::int64_t place : {7, 8, 511, 512, 1301, 3902}) x.values<float>()[place] = place == 8 ? NAN : 1e-40F;
  CHECK(int64s_of(result_of("NonZero", {x})) == Ints{0, 0, 0, 0, 1, 2, 7, 8, 511, 512, 0, 1300});
}

TEST_CASE("ScatterND adds up constant indices that repeat") {
  const Tensor indices = Tensor::of({3, 1}, Ints{1, 0, -1});
  CHECK(floats_of(result_of("ScatterND", {zeros({2}), indices, flat<float>({1, 2, 4})}, {{"reduction", "add"}})) ==
        Floats{2, 5});
}

TEST_CASE("Resize takes a scale as it was written, and rounds and saturates integers") {
  CHECK(result_of("Resize", {zeros({10}), {}, flat<float>({0.7F})}).shape() == Shape{7});
  // Halfway between two elements, the cubic weights are -3, 19, 19 and -3 over 32.
  const Tensor y = result_of("Resize", {flat<std::uint8_t>({0, 0, 255, 255}), {}, flat<float>({2})},
                             {{"mode", "cubic"}, {"coordinate_transformation_mode", "asymmetric"}});
  const std::span values = y.values<std::uint8_t>();
  CHECK(Ints(values.begin(), values.end()) == Ints{0, 0, 0, 128, 255, 255, 255, 255});
}

TEST_CASE("Resize aligns corners by the whole output length, where a scale gives a fractional one") {
  const Tensor x = flat<float>({0, 10, 40, 90, 160, 250, 360});
  const std::string mode = GENERATE("nearest", "linear", "cubic");
  const auto halved = [&](const std::string& transformation, const Tensor& region) {
    return floats_of(result_of("Resize", {x, region, flat<float>({0.5F})},
                               {{"mode", mode}, {"coordinate_transformation_mode", transformation}}));
  };
  CHECK(halved("align_corners", {}) == Floats{0, 90, 360});
  CHECK(halved("tf_crop_and_resize", flat<float>({0, 1})) == Floats{0, 90, 360});
  CHECK(halved("tf_crop_and_resize", flat<float>({1, 0})) == Floats{360, 90, 0});
}

TEST_CASE("A linear or nearest Resize that changes no size is the identity") {
  const Floats x{0, 10, 40, 90};
  const std::string mode = GENERATE("nearest", "linear");
  const std::string transformation = GENERATE("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric");
  const Attributes attrs{{"mode", mode}, {"coordinate_transformation_mode", transformation}, {"nearest_mode", "floor"}};
  CHECK(floats_of(result_of("Resize", {flat(x), {}, flat<float>({1.2F})}, attrs)) == x);

  const Attributes mirror{{"mode", mode}, {"coordinate_transformation_mode", "tf_crop_and_resize"}};
  CHECK(floats_of(result_of("Resize", {flat(x), flat<float>({1, 0}), flat<float>({1})}, mirror)) ==
        Floats{90, 40, 10, 0});
}

TEST_CASE("Resize antialiases no axis that keeps its size") {
  const Tensor rows = Tensor::of<float>({2, 4}, {0, 10, 40, 90, 0, 10, 40, 90});
  const Attributes attrs{{"mode", std::string(GENERATE("linear", "cubic"))}, {"antialias", 1}};
  const Tensor y = result_of("Resize", {rows, {}, flat<float>({0.5F, 1.2F})}, attrs);
  CHECK(error_between(y, Tensor::of<float>({1, 4}, {0, 10, 40, 90})) < 1e-6);
}

TEST_CASE("ConvTranspose and what is fused into it match the definition") {
  const std::int64_t groups = GENERATE(1, 2);
  const std::int64_t extra = GENERATE(0, 2);  // With 2, the output is longer than the patches reach.
  std::mt19937 random;
  const Tensor x = random_floats({2, 8, 3, 4}, random);
  const Tensor w = random_floats({8, 6 / groups, 3, 2}, random);
  const Tensor bias = random_floats({6}, random);
  const Tensor scale = random_floats({6, 1, 1}, random);
  const Attributes attrs{
      {"group", groups}, {"strides", Ints{3, 2}}, {"pads", Ints{1, 0, 1, 0}}, {"output_padding", Ints{extra, 0}}};
  const Graph graph = GraphBuilder{.inputs = {float_input("x", x.shape())},
                                   .constants = {{"w", w}, {"bias", bias}, {"scale", scale}},
                                   .nodes = {{"up", "ConvTranspose", {"x", "w", "bias"}, attrs},
                                             {"scaled", "Mul", {"up", "scale"}},
                                             {"y", "Relu", {"scaled"}}},
                                   .outputs = {"y"}}
                          .build();

  const Tensor expected = zeros({2, 6, 7 + extra, 8});
  const auto at = [](const Tensor& tensor, const Ints& index) -> float& {
    return tensor.values<float>()[place_of(index, row_major(tensor.shape()))];
  };
  for (const Ints& point : indices_of(x.shape())) {
    for (const Ints& tap : indices_of({6 / groups, 3, 2})) {
      const Ints to{point[0], point[1] / (8 / groups) * (6 / groups) + tap[0], 3 * point[2] + tap[1] - 1,
                    2 * point[3] + tap[2]};
      if (to[2] >= 0 && to[2] < 7 + extra) at(expected, to) += at(x, point) * at(w, {point[1], tap[0], tap[1], tap[2]});
    }
  }
  for (const Ints& index : indices_of(expected.shape())) {
    at(expected, index) = std::max((at(expected, index) + at(bias, {index[1]})) * at(scale, {index[1], 0, 0}), 0.0F);
  }
  CHECK(error_between(run_once(graph, {.threads = 2}, {x})[0], expected) < 1e-5);
}

TEST_CASE("a ConvTranspose with small groups matches the definition along rows of several blocks") {
  const std::int64_t kernel = GENERATE(1, 5, 19);
  const std::int64_t stride = GENERATE(1, 3, 7);
  const std::int64_t dilation = GENERATE(1, 4);
  const std::int64_t pad = GENERATE(0, 9);
  CAPTURE(kernel, stride, dilation, pad);
  constexpr std::int64_t points = 600;
  std::mt19937 random;
  const Tensor x = random_floats({2, 2, points}, random);
  const Tensor w = random_floats({2, 1, kernel}, random);
  const Tensor bias = random_floats({2}, random);
  const Attributes attrs{
      {"group", 2}, {"strides", Ints{stride}}, {"dilations", Ints{dilation}}, {"pads", Ints{pad, pad}}};

  const std::int64_t length = (points - 1) * stride + (kernel - 1) * dilation + 1 - 2 * pad;
  const Tensor expected = zeros({2, 2, length});
  for (std::int64_t plane = 0; plane < 4; ++plane) {
    const std::span<float> row = expected.values<float>().subspan(plane * length, length);
    std::ranges::fill(row, bias.values<float>()[plane % 2]);
    for (std::int64_t point = 0; point < points; ++point) {
      for (std::int64_t tap = 0; tap < kernel; ++tap) {
        const std::int64_t to = point * stride + tap * dilation - pad;
        if (to >= 0 && to < length)
          row[to] += x.values<float>()[plane * points + point] * w.values<float>()[plane % 2 * kernel + tap];
      }
    }
  }
  CHECK(error_between(result_of("ConvTranspose", {x, w, bias}, attrs), expected) < 1e-5);
}

}  // namespace
}  // namespace tandem::test
