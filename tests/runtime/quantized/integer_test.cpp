// Integer products and convolutions, against plain loops.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "tests/runtime/quantized/support.h"

namespace tandem::test {
namespace {

struct RandomConvolution {
  explicit RandomConvolution(Draw& draw) {
    const int rank = draw.one_of({1, 2, 2, 2, 3});
    const bool is_depthwise = draw.between(0, 3) == 0;
    const bool is_pointwise = draw.between(0, 3) == 0;
    groups = is_depthwise ? draw.between(2, 40) : draw.one_of({1, 1, 1, 2, 3});
    Shape image{draw.between(1, 2), groups * (is_depthwise ? 1 : draw.one_of({1, 3, 4, 8, 13, 32}))};
    Shape filters{groups * (is_depthwise ? 1 : draw.one_of({1, 5, 16, 19, 33})), image[1] / groups};
    const bool is_plain = draw.flip();
    for (int axis = 0; axis < rank; ++axis) {
      filters.push_back(is_pointwise ? 1 : is_plain ? 3 : draw.between(1, 3));
      strides.push_back(is_plain ? 1 : draw.between(1, 2));
      dilations.push_back(is_plain ? 1 : draw.between(1, 2));
      pads.insert(pads.begin() + axis, is_pointwise ? 0 : draw.between(0, 2));
      pads.push_back(is_pointwise ? 0 : draw.between(0, 2));
      image.push_back((filters.back() - 1) * dilations.back() + draw.between(1, rank == 1 ? 80 : rank == 2 ? 7 : 2));
    }
    x = draw.codes(draw.byte_type(), image);
    x_zero = draw.codes(x.dtype(), {});
    if (draw.flip()) gather_around_zero(draw);
    w = draw.codes(draw.byte_type(), filters, draw.one_of({10, 30, 64, 80, 127, 128}));
    w_zeros = draw.codes(w.dtype(), {filters[0]}, draw.one_of({0, 128}));
    shape = {image[0], filters[0]};
    for (int axis = 0; axis < rank; ++axis) {
      shape.push_back(
          (image[2 + axis] + pads[axis] + pads[rank + axis] - (filters[2 + axis] - 1) * dilations[axis] - 1) /
              strides[axis] +
          1);
    }
  }

  // As real activations lie, which lets the kernel keep its sums short.
  void gather_around_zero(Draw& draw) const {
    const auto [lowest, highest] = range_of(x.dtype());
    if (draw.flip()) portable::store(x.dtype(), x_zero.data(), 0, lowest);
    const int zero = static_cast<int>(numbers_in(x_zero)[0]);
    const int reach = draw.one_of({10, 40, 80, 160});
    for (std::int64_t i = 0, count = x.count(); i < count; ++i)
      portable::store(x.dtype(), x.data(), i, std::clamp(zero + draw.between(-reach, reach), lowest, highest));
  }

  Attributes attrs() const {
    return {{"group", groups}, {"strides", strides}, {"dilations", dilations}, {"pads", pads}};
  }

  std::vector<double> sums() const {
    const std::vector<double> image = numbers_in(x);
    const std::vector<double> weights = numbers_in(w);
    const std::vector<double> zeros = numbers_in(w_zeros);
    const double zero = numbers_in(x_zero)[0];
    const std::int64_t channels = w.shape()[1];
    const std::int64_t taps = row_major(w.shape())[1];
    const std::int64_t area = row_major(x.shape())[1];
    const std::int64_t points = row_major(shape)[1];
    std::vector<double> all(shape[0] * shape[1] * points);
    for (std::int64_t i = 0; i < points * taps; ++i) {
      const std::int64_t place = place_of(i / taps, i % taps);
      for (std::int64_t map = 0; place >= 0 && map < shape[0] * shape[1]; ++map) {
        const std::int64_t filter = map % shape[1];
        const double* from = &image[(map / shape[1] * groups + filter / (shape[1] / groups)) * channels * area + place];
        const double* weight = &weights[filter * channels * taps + i % taps];
        double& sum = all[map * points + i / taps];
        for (std::int64_t c = 0; c < channels; ++c) sum += (from[c * area] - zero) * (weight[c * taps] - zeros[filter]);
      }
    }
    return all;
  }

  // Within a channel of the image, or -1 in the padding.
  std::int64_t place_of(std::int64_t point, std::int64_t tap) const {
    std::int64_t place = 0;
    std::int64_t stride = 1;
    for (std::size_t axis = strides.size(); axis-- > 0; stride *= x.shape()[2 + axis]) {
      const std::int64_t at =
          point % shape[2 + axis] * strides[axis] - pads[axis] + tap % w.shape()[2 + axis] * dilations[axis];
      if (at < 0 || at >= x.shape()[2 + axis]) return -1;
      place += at * stride;
      point /= shape[2 + axis];
      tap /= w.shape()[2 + axis];
    }
    return place;
  }

  std::int64_t groups;
  Ints strides, dilations, pads;
  Tensor x, x_zero, w, w_zeros;
  Shape shape;
};

double code_of(double real, double scale, const Tensor& zero) {
  return std::clamp<double>(std::nearbyint(real / scale) + numbers_in(zero)[0], range_of(zero.dtype()).lowest,
                            range_of(zero.dtype()).highest);
}

// Within one step, and nearly all exact.
void check_codes(const Tensor& actual, const std::vector<double>& expected) {
  const std::vector<double> codes = numbers_in(actual);
  REQUIRE(codes.size() == expected.size());
  double largest = 0;
  std::size_t inexact = 0;
  for (std::size_t i = 0; i < codes.size(); ++i) {
    largest = std::max(largest, std::abs(codes[i] - expected[i]));
    inexact += codes[i] != expected[i] ? 1 : 0;
  }
  CHECK(largest <= 1);
  CHECK(inexact <= 1 + codes.size() / 500);
}

unsigned integer_seeds() { return std::stoul(setting("TANDEM_TEST_SEEDS", "60")); }

TEST_CASE("an integer convolution is exact", "[quantized]") {
  for (unsigned seed = 0; seed < integer_seeds(); ++seed) {
    CAPTURE(seed);
    Draw draw(seed);
    const RandomConvolution conv(draw);
    const GraphBuilder model{.inputs = {input_like("x", conv.x)},
                             .constants = {{"w", conv.w}, {"xz", conv.x_zero}, {"wz", conv.w_zeros}},
                             .nodes = {{"y", "ConvInteger", {"x", "w", "xz", "wz"}, conv.attrs()}},
                             .outputs = {"y"}};
    const std::vector<double> expected = conv.sums();
    for (const auto& [output, kernels] : run_everywhere(model, {conv.x}, draw.between(1, 3))) {
      REQUIRE(kernels.at(0).starts_with("quantized:"));
      REQUIRE((numbers_in(output) == expected));
    }
  }
}

TEST_CASE("the largest codes do not saturate, whatever the weights", "[quantized]") {
  for (const int weight : {127, -128, -127, 65, 64, -64, -65}) {
    for (const int code : {255, 0}) {
      CAPTURE(weight, code);
      constexpr std::int64_t depth = 516;
      const Tensor x = Tensor::of({7, depth}, std::vector<std::uint8_t>(7 * depth, code));
      const GraphBuilder model{
          .inputs = {input_like("x", x)},
          .constants = {{"w", Tensor::of({depth, 40},
                                         std::vector<std::int8_t>(depth * 40, static_cast<std::int8_t>(weight)))},
                        {"zero", Tensor::of<std::uint8_t>({}, {3})}},
          .nodes = {{"y", "MatMulInteger", {"x", "w", "zero"}}},
          .outputs = {"y"}};
      for (const Outcome& outcome : run_everywhere(model, {x}, 1)) {
        CHECK((numbers_in(outcome.output) == std::vector<double>(std::size_t{7} * 40, depth * (code - 3) * weight)));
      }
    }
  }
}

// The bound on a short sum is tight where the codes are a multiple of the weights. Each four rows have one multiple.
TEST_CASE("sums are exact on both sides of every bound that lets them stay short", "[quantized]") {
  constexpr std::int64_t rows = std::int64_t{4} * 511;
  constexpr std::int64_t depth = 56;
  for (unsigned seed = 0; seed < integer_seeds(); ++seed) {
    CAPTURE(seed);
    Draw draw(seed);
    const int zero = draw.one_of({0, 0, 40, 128, 200});
    const int largest = draw.one_of({20, 64, 65, 100, 127}) * (draw.flip() ? 1 : -1);
    const int busy = draw.one_of({2, 4, 16, 32});  // Of each 32 places.
    const bool has_one_sign = draw.flip();
    std::vector<std::int8_t> w(depth);
    for (std::int64_t k = 0; k < depth; ++k) {
      if (k % 32 < busy)
        w[k] = static_cast<std::int8_t>(largest * draw.one_of({2, 7, 8, 8}) / (has_one_sign || draw.flip() ? 8 : -8));
    }
    std::vector<std::uint8_t> x(rows * depth);
    std::vector<double> expected(rows);
    for (std::int64_t i = 0; i < rows * depth; ++i) {
      x[i] = std::clamp<std::int64_t>(zero + (i / depth / 4 - 255) * w[i % depth] / largest, 0, 255);
      expected[i / depth] += (x[i] - zero) * w[i % depth];
    }
    const Tensor input = Tensor::of({rows, depth}, x);
    const GraphBuilder model{.inputs = {input_like("x", input)},
                             .constants = {{"w", Tensor::of({depth, 1}, w)},
                                           {"zero", Tensor::of<std::uint8_t>({}, {static_cast<std::uint8_t>(zero)})}},
                             .nodes = {{"y", "MatMulInteger", {"x", "w", "zero"}}},
                             .outputs = {"y"}};
    for (const Outcome& outcome : run_everywhere(model, {input}, 1)) REQUIRE((numbers_in(outcome.output) == expected));
  }
}

TEST_CASE("a product of two activations is exact, and is not made float16", "[quantized]") {
  constexpr std::int64_t depth = 601;
  const Tensor x = Tensor::of({2, 3, depth}, std::vector<std::uint8_t>(6 * depth, 255));
  const Tensor y = Tensor::of({depth}, std::vector<std::int8_t>(depth, -128));
  const GraphBuilder model{.inputs = {input_like("x", x), input_like("y", y)},
                           .constants = {{"zero", Tensor::of<std::int8_t>({}, {127})}},
                           .nodes = {{"product", "MatMulInteger", {"x", "y", "", "zero"}}},
                           .outputs = {"product"}};
  CHECK(numbers_in(run_once(model.build(), {}, {x, y}).at(0)) == std::vector<double>(6, -255 * 255 * depth));
  const Plan plan = Compiler(model.build(), {.device = cuda0, .precision = Precision::fp16}).plan_from_host();
  for (const PlannedKernel& kernel : plan.kernels) CHECK(kernel.results.at(0)->type.dtype != DType::float16);
}

TEST_CASE("a QDQ convolution with a residual is one kernel, and within one step", "[quantized]") {
  for (unsigned seed = 0; seed < integer_seeds(); ++seed) {
    CAPTURE(seed);
    Draw draw(seed + 1000);
    const RandomConvolution conv(draw);
    const std::int64_t filters = conv.shape[1];
    const std::vector<double> sums = conv.sums();
    const Tensor scales = random_floats({filters}, draw.random, 0.5, 1);
    std::vector<std::int32_t> bias(filters);
    for (std::int32_t& number : bias) number = draw.between(-3000, 3000);
    bias[0] = draw.flip() ? INT32_MAX : INT32_MIN;  // Adding it as an integer would wrap.
    const auto scale = static_cast<float>(1 + std::ranges::max(sums) - std::ranges::min(sums)) / 200;
    const Tensor zero = draw.codes(draw.byte_type(), {});
    const Tensor last_zero = draw.codes(draw.byte_type(), {}, 60);
    const Tensor residual = draw.codes(draw.byte_type(), conv.shape);
    const Tensor residual_zero = draw.codes(residual.dtype(), {});
    const bool rectifies = draw.flip();
    const bool adds = draw.flip();
    GraphBuilder model{.inputs = {input_like("x", conv.x), input_like("r", residual)},
                       .constants = {{"one", Tensor::of<float>({}, {1})},
                                     {"xz", conv.x_zero},
                                     {"w", conv.w},
                                     {"ws", scales},
                                     {"wz", conv.w_zeros},
                                     {"b", Tensor::of({filters}, bias)},
                                     {"s", Tensor::of<float>({}, {scale})},
                                     {"z", zero},
                                     {"rs", Tensor::of<float>({}, {scale * 0.7371F})},
                                     {"rz", residual_zero},
                                     {"ls", Tensor::of<float>({}, {scale * 1.3937F})},
                                     {"lz", last_zero}},
                       .nodes = {{"xf", "DequantizeLinear", {"x", "one", "xz"}},
                                 {"wf", "DequantizeLinear", {"w", "ws", "wz"}, {{"axis", 0}}},
                                 {"bf", "DequantizeLinear", {"b", "ws"}, {{"axis", 0}}},
                                 {"conv", "Conv", {"xf", "wf", "bf"}, conv.attrs()},
                                 {"active", rectifies ? "Relu" : "Identity", {"conv"}},
                                 {"q", "QuantizeLinear", {"active", "s", "z"}},
                                 {"qf", "DequantizeLinear", {"q", "s", "z"}},
                                 {"rf", "DequantizeLinear", {"r", "rs", "rz"}},
                                 {"sum", "Add", {"rf", "qf"}},
                                 {"last", rectifies ? "Relu" : "Identity", {"sum"}},
                                 {"y", "QuantizeLinear", {"last", "ls", "lz"}}},
                       .outputs = {adds ? "y" : "q"}};
    const std::vector<double> others = numbers_in(residual);
    const auto activated = [&](double real) { return rectifies ? std::max(real, 0.0) : real; };
    std::vector<double> expected;
    for (std::size_t i = 0, points = row_major(conv.shape)[1]; i < sums.size(); ++i) {
      const std::size_t filter = i / points % filters;
      const double code = code_of(activated((sums[i] + bias[filter]) * scales.values<float>()[filter]), scale, zero);
      const double sum =
          (code - numbers_in(zero)[0]) * scale + (others[i] - numbers_in(residual_zero)[0]) * (scale * 0.7371F);
      expected.push_back(adds ? code_of(activated(sum), scale * 1.3937F, last_zero) : code);
    }
    for (const auto& [output, kernels] : run_everywhere(model, {conv.x, residual}, draw.between(1, 3))) {
      CHECK(kernels.size() == 1);
      check_codes(output, expected);
    }
  }
}

TEST_CASE("a product with a dynamic scale has its bias, residual and activation in its kernel", "[quantized]") {
  for (unsigned seed = 0; seed < integer_seeds(); ++seed) {
    CAPTURE(seed);
    Draw draw(seed);
    const std::int64_t rows = draw.one_of({1, 2, 7, 70});
    const std::int64_t depth = draw.between(1, 90);
    const std::int64_t columns = draw.between(1, 70);
    const Tensor x = random_floats({rows, depth}, draw.random, -2, 5);
    const Tensor residual = random_floats({rows, columns}, draw.random);
    const Tensor w = draw.codes(draw.byte_type(), {depth, columns});
    const Shape of_columns = draw.flip() ? Shape{columns} : Shape();
    const GraphBuilder model{.inputs = {input_like("x", x), input_like("r", residual)},
                             .constants = {{"w", w},
                                           {"ws", random_floats(of_columns, draw.random, 0.001, 0.01)},
                                           {"wz", draw.codes(w.dtype(), of_columns)},
                                           {"b", random_floats({columns}, draw.random)}},
                             .nodes = {{"product", "com.microsoft.DynamicQuantizeMatMul", {"x", "w", "ws", "wz", "b"}},
                                       {"sum", "Add", {"product", "r"}},
                                       {"y", "Gelu", {"sum"}}},
                             .outputs = {"y"}};
    const std::vector<float> reals = floats_of(x);
    const float low = std::min(0.0F, std::ranges::min(reals));
    const float scale = (std::max(0.0F, std::ranges::max(reals)) - low) / 255;
    const float zero = std::nearbyint(-low / scale);
    const auto constant = [&](int index) { return numbers_in(model.constants[index].second); };
    const std::array weights{constant(0), constant(1), constant(2), constant(3)};
    std::vector<float> expected = floats_of(residual);
    for (std::int64_t i = 0; i < rows * columns; ++i) {
      const std::int64_t own = of_columns.empty() ? 0 : i % columns;
      double sum = 0;
      for (std::int64_t k = 0; k < depth; ++k) {
        sum += std::clamp(std::nearbyint(reals[i / columns * depth + k] / scale), -zero, 255 - zero) *
               (weights[0][k * columns + i % columns] - weights[2][own]);
      }
      const double real = sum * scale * weights[1][own] + weights[3][i % columns] + expected[i];
      expected[i] = static_cast<float>(real * (1 + std::erf(real / std::sqrt(2.0))) / 2);
    }
    for (const auto& [output, kernels] : run_everywhere(model, {x, residual}, 2)) {
      CHECK(kernels.back() == "quantized:product");
      CHECK(error_between(output, Tensor::of({rows, columns}, expected)) <= 1e-5);
    }
  }
}

TEST_CASE("a list of scales is for the product's columns, and a vector times a batch loses its row", "[quantized]") {
  const Tensor x = Tensor::of<std::uint8_t>({2, 1}, {1, 2});
  GraphBuilder model{.inputs = {input_like("x", x)},
                     .constants = {{"w", Tensor::of<std::uint8_t>({1, 2}, {3, 4})},
                                   {"list", Tensor::of<float>({2}, {1, 10})},
                                   {"one", Tensor::of<float>({}, {1})}},
                     .nodes = {{"y", "com.microsoft.MatMulIntegerToFloat", {"x", "w", "list", "one"}}},
                     .outputs = {"y"}};
  CHECK(floats_of(run_once(model.build(), {}, {x}).at(0)) == std::vector<float>{3, 40, 6, 80});

  const Tensor vector = Tensor::of<std::uint8_t>({1}, {2});
  model.inputs = {input_like("x", vector)};
  model.constants[0].second = Tensor::of<std::uint8_t>({2, 1, 2}, {1, 2, 3, 4});
  model.constants[1].second = Tensor::of<float>({2, 1, 2}, {1, 10, 100, 1000});
  model.nodes[0].inputs = {"x", "w", "one", "list"};
  CHECK(floats_of(run_once(model.build(), {}, {vector}).at(0)) == std::vector<float>{2, 40, 600, 8000});
}

TEST_CASE("a quantised activation is one table", "[quantized]") {
  Draw draw(0);
  const Tensor x = draw.codes(GENERATE(DType::int8, DType::uint8), {3, 999});
  const GraphBuilder model{.inputs = {input_like("x", x)},
                           .constants = {{"s", Tensor::of<float>({}, {0.0431F})},
                                         {"z", draw.codes(x.dtype(), {}, 9)},
                                         {"gs", Tensor::of<float>({1}, {1 / 255.F})},
                                         {"yz", Tensor::of<std::int8_t>({}, {-100})}},
                           .nodes = {{"real", "DequantizeLinear", {"x", "s", "z"}},
                                     {"sigmoid", "Sigmoid", {"real"}},
                                     {"codes", "QuantizeLinear", {"sigmoid", "gs"}},
                                     {"gate", "DequantizeLinear", {"codes", "gs"}},
                                     {"swish", "Mul", {"real", "gate"}},
                                     {"y", "QuantizeLinear", {"swish", "s", "yz"}}},
                           .outputs = {"y"}};
  std::vector<double> expected;
  for (const double code : numbers_in(x)) {
    const double real = (code - numbers_in(model.constants[1].second)[0]) * 0.0431F;
    expected.push_back(
        code_of(real * std::nearbyint(255 / (1 + std::exp(-real))) / 255, 0.0431F, model.constants[3].second));
  }
  for (const auto& [output, kernels] : run_everywhere(model, {x}, 2)) {
    CHECK(kernels == std::vector<std::string>{"quantized:lookup"});
    check_codes(output, expected);
  }
}

TEST_CASE("dynamic quantisation does not turn NaN into an answer", "[quantized]") {
  Draw draw(0);
  const Tensor x = random_floats({3, 100}, draw.random);
  x.values<float>()[150] = NAN;
  const GraphBuilder model{.inputs = {input_like("x", x)},
                           .constants = {{"w", draw.codes(DType::int8, {100, 20})}, {"s", Tensor::of<float>({}, {1})}},
                           .nodes = {{"y", "com.microsoft.DynamicQuantizeMatMul", {"x", "w", "s"}}},
                           .outputs = {"y"}};
  for (const Outcome& outcome : run_everywhere(model, {x}, 1)) CHECK(std::isnan(floats_of(outcome.output)[25]));
}

}  // namespace
}  // namespace tandem::test
