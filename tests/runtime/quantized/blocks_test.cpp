// Products with weights that are quantised in blocks, against plain loops.

#include <catch2/catch_test_macros.hpp>
#include <cmath>

#include "base/reals.h"
#include "tests/runtime/quantized/support.h"

namespace tandem::test {
namespace {

// `weights` is [depth, columns].
Tensor product_of(const Tensor& x, const std::vector<double>& weights, std::int64_t columns) {
  const std::vector<float> reals = floats_of(x);
  const std::int64_t depth = x.shape()[1];
  std::vector<float> product;
  for (std::int64_t i = 0; i < x.shape()[0] * columns; ++i) {
    double sum = 0;
    for (std::int64_t k = 0; k < depth; ++k) sum += reals[i / columns * depth + k] * weights[k * columns + i % columns];
    product.push_back(static_cast<float>(sum));
  }
  return Tensor::of({x.shape()[0], columns}, product);
}

TEST_CASE("MatMulNBits follows its definition, and uses 8 bits only where the file allows", "[quantized]") {
  for (unsigned seed = 0; seed < std::stoul(setting("TANDEM_TEST_SEEDS", "80")); ++seed) {
    CAPTURE(seed);
    Draw draw(seed);
    const std::int64_t bits = draw.one_of({2, 4, 4, 8});
    const std::int64_t block = draw.one_of({16, 32, 128});
    const std::int64_t depth = draw.one_of({5, 64, 100, 530});
    const std::int64_t columns = draw.one_of({3, 16, 25, 70, 150});
    const std::int64_t level = draw.one_of({0, 3, 4});
    const std::int64_t blocks = (depth + block - 1) / block;
    const std::int64_t zero_bytes = (blocks * bits + 7) / 8;
    const int zero_kind = draw.between(0, 2);
    const DType dtype = draw.one_of({DType::float32, DType::float32, DType::float16, DType::bfloat16});
    const auto narrow = [&](const Tensor& reals) { return convert_reals(reals, dtype); };
    const Tensor x = narrow(random_floats({draw.one_of({1, 1, 2, 7, depth < 200 ? 70 : 9}), depth}, draw.random));
    const Tensor codes = draw.codes(DType::uint8, {columns, blocks, block * bits / 8});
    const Tensor scales = narrow(random_floats({columns * blocks}, draw.random));
    const Tensor zeros = zero_kind == 1 ? draw.codes(DType::uint8, {columns, zero_bytes})
                                        : narrow(random_floats({columns, blocks}, draw.random, 0, 3));
    const GraphBuilder model{
        .inputs = {input_like("x", x)},
        .constants = {{"b", codes}, {"s", scales}, {"z", zeros}},
        .nodes = {{"y",
                   "com.microsoft.MatMulNBits",
                   {"x", "b", "s", zero_kind == 0 ? "" : "z"},
                   {{"K", depth}, {"N", columns}, {"bits", bits}, {"block_size", block}, {"accuracy_level", level}}},
                  {"wide", "Cast", {"y"}, {{"to", static_cast<std::int64_t>(DType::float32)}}}},
        .outputs = {"wide"}};
    const auto field = [&](const Tensor& bytes, std::int64_t first, std::int64_t index) {
      return static_cast<int>(bytes.data()[first + index * bits / 8]) >> (index * bits % 8) & ((1 << bits) - 1);
    };
    const std::vector<double> factors = numbers_in(convert_reals(scales, DType::float32));
    const std::vector<double> offsets = numbers_in(zero_kind == 1 ? zeros : convert_reals(zeros, DType::float32));
    std::vector<double> weights;
    for (std::int64_t i = 0; i < depth * columns; ++i) {
      const auto [k, n] = std::div(i, columns);
      const double zero = zero_kind == 0   ? 1 << (bits - 1)
                          : zero_kind == 1 ? field(zeros, n * zero_bytes, k / block)
                                           : offsets[n * blocks + k / block];
      weights.push_back((field(codes, n * blocks * block * bits / 8, k) - zero) * factors[n * blocks + k / block]);
    }
    // At level 4, the activations are rounded to a 127th of the largest in their block.
    const Tensor rounded = Tensor::of(x.shape(), floats_of(convert_reals(x, DType::float32)));
    for (std::int64_t i = 0; level == 4 && i < x.shape()[0] * blocks; ++i) {
      const std::span part = rounded.values<float>().subspan(i / blocks * depth + i % blocks * block,
                                                             std::min(block, depth - i % blocks * block));
      const float largest = std::max(std::ranges::max(part), -std::ranges::min(part));
      for (float& real : part) real = std::nearbyint(real * (127 / largest)) * (largest / 127);
    }
    const Tensor expected = product_of(rounded, weights, columns);
    for (const auto& [output, kernels] : run_everywhere(model, {x}, draw.between(1, 3))) {
      CHECK(std::ranges::count(kernels, level == 4 ? "quantized:blocks_in_8_bits" : "quantized:blocks") == 1);
      CHECK(error_between(output, expected) <= 1e-5);
    }
  }
}

TEST_CASE("the largest codes times the largest activations do not saturate", "[quantized]") {
  const std::int64_t bits = GENERATE(2, 4, 8);
  const std::int64_t rows = GENERATE(1, 5);
  constexpr std::int64_t depth = 256;
  const Tensor x = Tensor::of({rows, depth}, std::vector<float>(rows * depth, -127));
  const GraphBuilder model{
      .inputs = {input_like("x", x)},
      .constants = {{"b", Tensor::of({1, 1, depth * bits / 8}, std::vector<std::uint8_t>(depth * bits / 8, 0xff))},
                    {"s", Tensor::of<float>({1}, {1})}},
      .nodes = {{"y",
                 "com.microsoft.MatMulNBits",
                 {"x", "b", "s"},
                 {{"K", depth}, {"N", 1}, {"bits", bits}, {"block_size", depth}, {"accuracy_level", 4}}}},
      .outputs = {"y"}};
  const auto sum = static_cast<float>(-127 * depth * ((1 << (bits - 1)) - 1));
  for (const Outcome& outcome : run_everywhere(model, {x}, 1))
    CHECK(floats_of(outcome.output) == std::vector<float>(rows, sum));
}

TEST_CASE("a gated pair with a residual is two kernels", "[quantized]") {
  for (unsigned seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    Draw draw(seed);
    constexpr std::int64_t depth = 544;
    const std::int64_t columns = draw.one_of({21, 300});
    const std::int64_t rows = draw.one_of({1, 2, columns < 100 ? 67 : 5});
    const int kind = static_cast<int>(seed % 3);  // Level 0, level 4, or float32.

    // Whole numbers up to 127 in each block, and so no rounding at level 4.
    std::vector<float> reals(rows * depth);
    for (std::size_t i = 0; i < reals.size(); ++i)
      reals[i] = static_cast<float>(i % 32 == 0 ? 127 : draw.between(-127, 127)) / 128;
    const Tensor x = Tensor::of({rows, depth}, reals);
    const Tensor residual = random_floats({rows, columns}, draw.random);
    GraphBuilder model{
        .inputs = {input_like("x", x), input_like("r", residual)},
        .constants = {{"s", Tensor::of({columns * depth / 32}, std::vector<float>(columns * depth / 32, 0x1p-9F))}},
        .outputs = {"y"}};
    const auto add_product = [&](const std::string& name) {
      const Tensor codes = draw.codes(DType::uint8, {columns, depth / 32, 32});
      const std::vector<double> numbers = numbers_in(codes);
      std::vector<double> weights(depth * columns);
      for (std::int64_t i = 0; i < depth * columns; ++i)
        weights[i] = (numbers[i % columns * depth + i / columns] - 128) * 0x1p-9;
      const Tensor matrix = Tensor::of({depth, columns}, std::vector<float>(weights.begin(), weights.end()));
      model.constants.push_back({name + "_w", kind < 2 ? codes : matrix});
      if (kind == 2) {
        model.nodes.push_back({name, "MatMul", {"x", name + "_w"}});
      } else {
        model.nodes.push_back(
            {name,
             "com.microsoft.MatMulNBits",
             {"x", name + "_w", "s"},
             {{"K", depth}, {"N", columns}, {"bits", 8}, {"block_size", 32}, {"accuracy_level", 4 * kind}}});
      }
      return floats_of(product_of(x, weights, columns));
    };
    // The factor goes to whichever product comes last.
    const bool is_up_first = draw.flip();
    std::vector<float> expected = is_up_first ? add_product("up") : std::vector<float>();
    const std::vector<float> gates = add_product("gate");
    model.nodes.insert(
        model.nodes.end(),
        {{"sum", "Add", {"r", "gate"}}, {"share", "Sigmoid", {"sum"}}, {"swish", "Mul", {"sum", "share"}}});
    if (!is_up_first) expected = add_product("up");
    model.nodes.push_back({"y", "Mul", {"swish", "up"}});
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const float sum = gates[i] + residual.values<const float>()[i];
      expected[i] *= sum / (1 + std::exp(-sum));
    }
    for (const auto& [output, kernels] : run_everywhere(model, {x, residual}, draw.between(1, 3))) {
      CHECK(kernels.size() == 2);
      CHECK(error_between(output, Tensor::of({rows, columns}, expected)) <= 1e-5);
    }
  }
}

TEST_CASE("a huge activation does not overflow before its block's scale is applied", "[quantized]") {
  std::vector<float> row(32);
  row[5] = 1e38F;
  const Tensor x = Tensor::of({1, 32}, row);
  const GraphBuilder model{
      .inputs = {input_like("x", x)},
      .constants = {{"b", Tensor::of({1, 1, 16}, std::vector<std::uint8_t>(16, 0xff))},
                    {"s", Tensor::of<float>({1}, {0.01F})}},
      .nodes = {{"y", "com.microsoft.MatMulNBits", {"x", "b", "s"}, {{"K", 32}, {"N", 1}, {"block_size", 32}}}},
      .outputs = {"y"}};
  for (const Outcome& outcome : run_everywhere(model, {x}, 1))
    CHECK(error_between(outcome.output, Tensor::of<float>({1, 1}, {7e36F})) <= 1e-6);
}

TEST_CASE("a product with a dequantised weight of any type is one kernel", "[quantized]") {
  using enum DType;
  for (unsigned seed = 0; seed < std::stoul(setting("TANDEM_TEST_SEEDS", "80")); ++seed) {
    CAPTURE(seed);
    Draw draw(seed);
    const DType dtype =
        draw.one_of({int2, uint2, int4, uint4, int8, uint8, int16, uint16, float4_e2m1fn, float8_e4m3fn});
    const std::int64_t depth = draw.one_of({32, 75});
    const std::int64_t columns = draw.one_of({7, 40});
    const bool is_transposed = draw.flip();
    const std::int64_t block = draw.one_of({0, 16});
    const bool is_uniform = block == 0 && draw.flip();
    const std::int64_t blocks = block == 0 ? 1 : (depth + block - 1) / block;
    const auto shape = [&](std::int64_t rows) { return is_transposed ? Shape{columns, rows} : Shape{rows, columns}; };
    const Shape of_scales = is_uniform ? Shape() : block == 0 ? Shape{columns} : shape(blocks);
    const Tensor x = random_floats({draw.one_of({1, 9}), depth}, draw.random);
    const Tensor codes = draw.codes(dtype, shape(depth));
    if (dtype == float8_e4m3fn)
      std::for_each_n(codes.data(), codes.bytes(), [](std::byte& code) { code &= std::byte{0xfe}; });
    const Tensor scales = random_floats(of_scales, draw.random);
    const Tensor zeros = draw.codes(dtype, of_scales);
    const bool has_zeros = !is_minifloat(dtype) && draw.flip();
    const GraphBuilder model{.inputs = {input_like("x", x)},
                             .constants = {{"b", codes}, {"s", scales}, {"z", zeros}},
                             .nodes = {{"w",
                                        "DequantizeLinear",
                                        {"b", "s", has_zeros ? "z" : ""},
                                        {{"axis", is_transposed == (block > 0) ? 1 : 0}, {"block_size", block}}},
                                       {"t", is_transposed ? "Transpose" : "Identity", {"w"}},
                                       {"y", "MatMul", {"x", "t"}}},
                             .outputs = {"y"}};
    const std::array numbers{numbers_in(codes), numbers_in(scales), numbers_in(zeros)};
    std::vector<double> weights;
    for (std::int64_t i = 0; i < depth * columns; ++i) {
      const auto [k, n] = std::div(i, columns);
      const std::int64_t own = is_uniform      ? 0
                               : block == 0    ? n
                               : is_transposed ? n * blocks + k / block
                                               : k / block * columns + n;
      weights.push_back((numbers[0][is_transposed ? n * depth + k : i] - (has_zeros ? numbers[2][own] : 0)) *
                        numbers[1][own]);
    }
    const Tensor expected = product_of(x, weights, columns);
    for (const auto& [output, kernels] : run_everywhere(model, {x}, 2)) {
      CHECK(kernels == std::vector<std::string>{"quantized:blocks"});
      CHECK(error_between(output, expected) <= 1e-5);
    }
    CHECK(error_between(run_once(model.build(), {.threads = 1, .fuse = false}, {x}).at(0), expected) <= 1e-5);
  }
}

}  // namespace
}  // namespace tandem::test
