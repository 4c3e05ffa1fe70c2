// What NVIDIA's libraries cannot do, or do wrongly unless they are helped: masks, NaN, huge batches and failed engines.

#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstdlib>
#include <limits>

#include "tests/cuda/library_case.h"

namespace tandem::test {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr float minus_infinity = -std::numeric_limits<float>::infinity();
constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

// A causal mask over 8 tokens, of which the first 3 are padding. So the first 3 queries see no key.
Tensor left_padded_mask(float masked) {
  std::vector<float> mask(64, masked);
  for (int query = 3; query < 8; ++query) std::fill_n(&mask[8 * query + 3], query - 2, 0.0F);
  return Tensor::of({1, 1, 8, 8}, mask);
}

// Attention as PyTorch's exporters spell it out. Its inputs are the test's first three.
void add_spelled_attention(Case& test, const std::function<std::string()>& mask, bool zeroes_nan) {
  const Ops inputs{test.input({2, 2, 8, 16}), test.input({2, 2, 16, 8}), test.input({2, 2, 8, 16})};
  std::string shares = test.add("Softmax", {test.add("Add", {test.add("MatMul", {inputs[0], inputs[1]}), mask()})});
  if (zeroes_nan) shares = test.add("Where", {test.add("IsNaN", {shares}), test.constant({}, 0, 0), shares});
  test.add("MatMul", {shares, inputs[2]});
}

TEST_CASE("a query whose keys are all masked gives the same row as on the CPU", "[cuda][modes]") {
  const Mode mode = each_mode();
  const bool zeroes_nan = GENERATE(false, true);
  // The last is the lowest bfloat16. float16 holds only the first two.
  for (const float masked : {minus_infinity, -8192.0F, -0x1p30F, -0x1.fep127F}) {
    if (mode.dtype == DType::float16 && masked != minus_infinity && masked < -65504) continue;
    if (!mode.is_16_bit() && masked == -8192) continue;  // It leaves the scores too few digits for this tolerance.
    for (const bool is_constant : {false, true}) {
      CAPTURE(zeroes_nan, masked, is_constant);
      Case test;
      const Tensor mask = left_padded_mask(masked);
      add_spelled_attention(
          test, [&] { return is_constant ? test.constant_of(mask) : test.input_of(mask); }, zeroes_nan);
      CHECK(std::ranges::count(test.check(mode), "Softmax") == (mode.is_16_bit() ? 1 : 0));
    }
  }
}

TEST_CASE("guarded attention takes constants, and one value in two roles", "[cuda]") {
  const Shape shape{1, 2, 8, 8};
  for (const int variant : {0, 1, 2}) {
    CAPTURE(variant);
    Case test;
    const std::string queries = variant == 0 ? test.constant(shape) : test.input(shape);
    const std::string values = variant == 1 ? test.constant(shape) : test.input(shape);
    const std::string mask = variant == 2 ? values : test.input_of(left_padded_mask(-0x1p30F));
    const std::string shares =
        test.add("Softmax", {test.add("Add", {test.add("MatMul", {queries, test.input(shape)}), mask})});
    test.add("MatMul", {test.add("Where", {test.add("IsNaN", {shares}), test.constant({}, 0, 0), shares}), values});
    CHECK(std::ranges::count(test.check({"fp16", Precision::fp16, DType::float32, 4e-3}), "Softmax") == 1);
  }
}

TEST_CASE("NaN comes through each fused engine to the outputs that depend on it", "[cuda][modes]") {
  const Mode mode = each_mode();
  const auto check_each_input = [&](const std::string& what, int inputs, const std::function<void(Case&)>& build) {
    CAPTURE(what);
    Case test;
    build(test);
    std::vector<Case::Change> changes;
    for (int input = 0; input < inputs; ++input) changes.push_back({input, 37, not_a_number});
    test.check(mode, changes);
  };
  for (const char* activation : {"Identity", "Relu", "Sigmoid", "Tanh"}) {
    for (const std::int64_t groups : {1, 8}) {
      check_each_input(concat("Conv in ", groups, " groups, Add and ", activation), 2, [&](Case& test) {
        const std::string conv =
            test.add("Conv", {test.input({1, 8, 9, 9}), test.filter({8, 8 / groups, 3, 3}), test.constant({8})},
                     {{"group", groups}});
        test.add(activation, {test.add("Add", {conv, test.input({1, 8, 7, 7})})});
      });
    }
    check_each_input(concat("Gemm, Add and ", activation), 2, [&](Case& test) {
      const std::string product = test.add("Gemm", {test.input({8, 16}), test.filter({16, 16}), test.constant({16})});
      test.add(activation, {test.add("Add", {product, test.input({8, 16})})});
    });
  }
  for (const char* pool : {"MaxPool", "AveragePool"}) {
    check_each_input(pool, 1, [&](Case& test) {
      test.add(pool, {test.add("Conv", {test.input({1, 8, 9, 9}), test.filter({8, 8, 1, 1})})},
               {{"kernel_shape", Ints{3, 3}}});
    });
  }
  for (const bool zeroes_nan : {false, true}) {
    check_each_input(concat("attention, which zeroes NaN: ", zeroes_nan), 4, [&](Case& test) {
      add_spelled_attention(test, [&] { return test.input({1, 1, 8, 8}, -4, 0); }, zeroes_nan);
    });
  }
}

TEST_CASE("more batches or heads than a grid can hold are right, and attention says what it costs", "[cuda]") {
  const Mode mode{"fp16", Precision::fp16, DType::float32, 4e-3};
  const Shape shape = GENERATE(Shape{65537, 1, 2, 8}, Shape{1, 65537, 2, 8});
  Case test;
  test.add("DotProductAttention", {test.input(shape), test.input(shape), test.input(shape)});
  CHECK(test.check(mode).empty());
  CHECK_THAT(join(test.notes), ContainsSubstring("at most 65535 batches") && !ContainsSubstring("slower kernel"));
}

TEST_CASE("a kernel of Tandem's own says why it stands in for a library's", "[cuda]") {
  Case test;
  test.add("MaxPool", {test.input({1, 2, 9, 9})}, {{"kernel_shape", Ints{2, 2}}, {"dilations", Ints{2, 2}}});
  test.check({"fp32", Precision::fp32, DType::float32, 0});
  CHECK_THAT(join(test.notes), ContainsSubstring(R"(node "MaxPool0")") && ContainsSubstring("dilations"));
}

TEST_CASE("an engine that plans and then does not launch gives way to the next, and at last to Tandem's", "[standin]") {
  standin::Controls& controls = standins();
  const bool convolves = GENERATE(false, true);
  const int failures = GENERATE(1, 1000);
  const bool has_budget = GENERATE(false, true);
  CAPTURE(convolves, failures, has_budget);
  std::mt19937 random;
  const Tensor x = random_floats({1, 8, 8, 8}, random);
  const GraphBuilder file{.inputs = {float_input("x", x.shape())},
                          .constants = {{"w", random_floats(convolves ? Shape{8, 8, 3, 3} : Shape{8, 8}, random)}},
                          .nodes = {{"y", convolves ? "Conv" : "MatMul", {"x", "w"}}},
                          .outputs = {"y"}};
  const Tensor expected = run_once(file.build(), {}, {x}).at(0);
  const Model model = load(file, {.device = cuda0, .budgets = std::vector(has_budget, Budget{cuda0, 1 << 30})});
  const PlanSummary::Node first = model.plan().nodes.at(0);
  std::array sessions{Session(model), Session(model)};

  int left = failures;
  controls.set_launches_fail([&](const std::string& name) { return name.starts_with("cu") && left-- > 0; });
  for (Session& session : sessions) CHECK(error_between(session.run({{"x", x}}).at(0), expected) <= 1e-5);
  controls.set_launches_fail({});

  const PlanSummary plan = model.plan();
  CHECK(plan.nodes.at(0).engine != first.engine);
  CHECK((plan.nodes.at(0).kernel == first.kernel) == (failures == 1));
  CHECK_THAT(join(plan.notes), ContainsSubstring(concat("the engine ", first.engine, " did not launch")));
}

TEST_CASE("an engine that uses Winograd's method or an FFT is passed over", "[standin]") {
  standins();
  const std::string method = GENERATE("", "Winograd", "FFT");
  Case test;
  test.add("Conv", {test.input({1, 8, 8, 8}), test.filter({8, 8, 3, 3})});
  setenv("TANDEM_STANDIN_ENGINES_USE", method.c_str(), 1);
  CHECK(test.check({"fp32", Precision::fp32, DType::float32, 2e-5}).empty() == !method.empty());
  unsetenv("TANDEM_STANDIN_ENGINES_USE");
}

}  // namespace
}  // namespace tandem::test
