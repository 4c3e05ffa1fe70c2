// Mixtures of experts: the CPU's kernel against plain loops, and what the planner makes of them.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <numeric>

#include "base/text.h"
#include "planner/predict.h"
#include "tests/runtime/quantized/support.h"

namespace tandem::test {
namespace {

struct ExpertFormat {
  int bits = 0;  // 0 for reals.
  std::int64_t block = 0;
  bool has_zeros = false;
};

// One layer of every expert, as a file holds it and as numbers.
struct RandomExperts {
  Shape shape;  // [experts, columns, depth].
  Tensor weights;
  Tensor scales;
  Tensor zeros;
  std::vector<double> numbers;

  RandomExperts(Draw& draw, const Shape& sizes, const ExpertFormat& format) : shape(sizes) {
    const auto [bits, block, has_zeros] = format;
    if (bits == 0) {
      weights = random_floats(shape, draw.random);
      numbers = numbers_in(weights);
      return;
    }
    weights = draw.codes(DType::uint8, {shape[0], shape[1], shape[2] * bits / 8});
    Shape of_scales = block > 0 ? Shape{shape[0], shape[1], shape[2] / block} : Shape{shape[0], shape[1]};
    scales = random_floats(of_scales, draw.random);
    const std::int64_t scales_in_row = std::exchange(of_scales.back(), (of_scales.back() * bits + 7) / 8);
    if (has_zeros) zeros = draw.codes(DType::uint8, of_scales);
    const auto field = [&](const std::byte* bytes, std::int64_t index) {
      return static_cast<int>(bytes[index * format.bits / 8]) >> (index * format.bits % 8) & ((1 << format.bits) - 1);
    };
    const Floats factors = floats_of(scales);
    for (std::int64_t i = 0, count = shape[0] * shape[1] * shape[2]; i < count; ++i) {
      const std::int64_t at = i / (block > 0 ? block : shape[2]);
      const int zero =
          has_zeros ? field(zeros.data() + at / scales_in_row * of_scales.back(), at % scales_in_row) : 1 << (bits - 1);
      numbers.push_back(static_cast<double>(field(weights.data(), i) - zero) * factors[at]);
    }
  }

  std::vector<double> times(const double* row, std::int64_t expert) const {
    std::vector<double> product;
    for (std::int64_t column = 0; column < shape[1]; ++column)
      product.push_back(
          std::inner_product(row, row + shape[2], &numbers[(expert * shape[1] + column) * shape[2]], 0.0));
    return product;
  }
};

// Its inputs are "x" and "logits". It has no activation, and the two best experts count by their softmax.
GraphBuilder mixture_of(const RandomExperts& first, const RandomExperts& second, const ExpertFormat& format,
                        std::int64_t tokens) {
  GraphBuilder model{
      .inputs = {float_input("x", {tokens, first.shape[2]}), float_input("logits", {tokens, first.shape[0]})},
      .outputs = {"y"}};
  NodeSpec node{"y",
                format.bits > 0 ? "com.microsoft.QMoE" : "com.microsoft.MoE",
                {"x", "logits"},
                {{"k", 2}, {"normalize_routing_weights", 1}, {"activation_type", std::string("identity")}}};
  std::vector<Tensor> constants{first.weights, {}, second.weights};
  if (format.bits > 0) {
    constants = {first.weights, first.scales, {}, second.weights, second.scales, {}, {}, {}, {},
                 first.zeros,   second.zeros};
    node.attrs.set("expert_weight_bits", std::int64_t{format.bits});
    node.attrs.set("block_size", format.block);
  }
  for (const Tensor& constant : constants) {
    node.inputs.push_back(constant ? concat("input", node.inputs.size()) : "");
    if (constant) model.constants.emplace_back(node.inputs.back(), constant);
  }
  model.nodes = {node};
  return model;
}

Tensor mixed_by_loops(const RandomExperts& first, const RandomExperts& second, const Tensor& x, const Tensor& logits) {
  const std::vector<double> rows = numbers_in(x);
  const std::vector<double> scores = numbers_in(logits);
  const std::int64_t width = first.shape[2];
  Floats y(rows.size());
  for (std::int64_t token = 0; token < x.shape()[0]; ++token) {
    const auto share = [&](std::int64_t expert) { return std::exp(scores[token * first.shape[0] + expert]); };
    Ints best(first.shape[0]);
    std::iota(best.begin(), best.end(), 0);
    std::ranges::stable_sort(best, std::greater(), share);
    for (const std::int64_t expert : {best[0], best[1]}) {
      const std::vector<double> result = second.times(first.times(&rows[token * width], expert).data(), expert);
      for (std::int64_t i = 0; i < width; ++i)
        y[token * width + i] += static_cast<float>(result[i] * share(expert) / (share(best[0]) + share(best[1])));
    }
  }
  return Tensor::of(x.shape(), y);
}

TEST_CASE("a mixture of experts follows its definition, and uses 8 bits only where the file allows", "[quantized]") {
  for (unsigned seed = 0; seed < std::stoul(setting("TANDEM_TEST_SEEDS", "24")); ++seed) {
    CAPTURE(seed);
    Draw draw(seed);
    const ExpertFormat format{std::array{0, 2, 4, 8}[seed % 4], seed % 4 > 0 ? draw.one_of({0, 16, 32}) : 0,
                              draw.flip()};
    const std::int64_t experts = draw.one_of({2, 5});
    const std::int64_t width = format.block > 0 ? 32 : 20;
    const std::int64_t inner = format.block > 0 ? draw.one_of({64, 288}) : draw.one_of({4, 300});
    const std::int64_t tokens = draw.one_of({1, 3, inner < 100 ? 70 : 9});
    const bool rounds = format.block > 0 && draw.flip();
    const RandomExperts first(draw, {experts, inner, width}, format);
    const RandomExperts second(draw, {experts, width, inner}, format);
    const std::vector inputs{random_floats({tokens, width}, draw.random),
                             random_floats({tokens, experts}, draw.random)};
    GraphBuilder model = mixture_of(first, second, format, tokens);
    if (rounds) model.nodes[0].attrs.set("accuracy_level", std::int64_t{4});
    const Tensor expected = mixed_by_loops(first, second, inputs[0], inputs[1]);
    for (const Outcome& outcome : run_everywhere(model, inputs, draw.between(1, 3))) {
      CHECK(error_between(outcome.output, expected) < (rounds ? 2e-2 : 1e-5));
      CHECK(std::ranges::count(outcome.kernels, rounds ? "experts:grouped_in_8_bits" : "experts:grouped") == 2);
    }
    // Weights that only a run gives are left to the portable kernel.
    std::vector<Tensor> all = inputs;
    for (const auto& [name, tensor] : std::exchange(model.constants, {}))
      model.inputs.push_back(input_like(name, all.emplace_back(tensor)));
    CHECK(error_between(run_once(model.build(), {}, all).at(0), expected) < 1e-5);
  }
}

TEST_CASE("NaN disturbs only its own token, and an expert that is not chosen disturbs none", "[quantized]") {
  Draw draw(1);
  RandomExperts first(draw, {3, 8, 8}, {});
  const RandomExperts second(draw, {3, 8, 8}, {});
  first.weights.values<float>()[0] = NAN;
  const Tensor x = random_floats({2, 8}, draw.random);
  const Tensor expected = mixed_by_loops(first, second, x, Tensor::of<float>({2, 3}, {0, 1, 2, 0, 1, 2}));
  const Floats y = floats_of(
      run_once(mixture_of(first, second, {}, 2).build(), {}, {x, Tensor::of<float>({2, 3}, {0, 1, 2, NAN, NAN, NAN})})
          .at(0));
  for (int i = 0; i < 8; ++i) CHECK((std::abs(y[i] - floats_of(expected)[i]) < 1e-5 && std::isnan(y[8 + i])));
}

TEST_CASE("experts stay packed, and a prediction counts only those that a run can touch", "[quantized]") {
  Draw draw(2);
  const ExpertFormat format{4, 32};
  const RandomExperts layer(draw, {16, 64, 64}, format);
  const auto [tokens, touched] = GENERATE(std::pair(1, 2), std::pair(9, 16));
  const Plan plan = Compiler(mixture_of(layer, layer, format, tokens).build(), {.device = GENERATE(host_device, cuda0)})
                        .plan_from_host();
  const std::size_t stored = layer.weights.bytes() + layer.scales.bytes();
  std::size_t total = 0;
  for (const Weight& weight : plan.weights) total += weight.packing.bytes;
  CHECK(total == stored);
  std::vector<Work> products;
  for (const Step& step : plan.steps) {
    if (step.kind == Step::Kind::launch && plan.kernels[step.index].ops == "ExpertMatMul")
      products.push_back(work_of(plan, step));
  }
  REQUIRE(products.size() == 2);
  CHECK(products[1].operations == 2 * tokens * 2 * 64 * 64);
  const std::size_t of_one_expert = stored / 16;
  CHECK(products[1].bytes == static_cast<double>(of_one_expert * touched + std::size_t{2} * tokens * (2 * 64 * 4 + 8)));
}

TEST_CASE("a mixture takes any number of tokens", "[quantized]") {
  Draw draw(3);
  const ExpertFormat format{4, 32};
  const RandomExperts layer(draw, {4, 32, 32}, format);
  Executor session(std::make_shared<const Program>(mixture_of(layer, layer, format, -1).build(),
                                                   Options{.device = GENERATE(host_device, sim0)}));
  for (const std::int64_t tokens : {3, 90, 1, 0, 2}) {
    const std::vector inputs{random_floats({tokens, 32}, draw.random), random_floats({tokens, 4}, draw.random)};
    Tensor y;
    session.run(inputs, std::span(&y, 1));
    CHECK(error_between(y, mixed_by_loops(layer, layer, inputs[0], inputs[1])) < 1e-5);
  }
}

TEST_CASE("a mixture that Tandem would misread is refused", "[quantized]") {
  Draw draw(4);
  const RandomExperts layer(draw, {4, 32, 32}, {4});
  const auto [name, value, words] = GENERATE(table<std::string, Attribute, std::string>({
      {"weights_prepacked", std::int64_t{1}, "packed for ONNX Runtime's GPU"},
      {"quant_type", std::string("fp4"), "only integer weights"},
      {"fc2_expert_weight_bits", std::int64_t{3}, "fc2's weights have 3 bits"},
      {"expert_weight_bits", std::int64_t{8}, "[4,32,32]"},
      {"block_size", std::int64_t{16}, "[4,32,2]"},
      {"activation_type", std::string("swiglu"), "swiglu_fusion 0"},
      {"use_sparse_mixer", std::int64_t{1}, "use_sparse_mixer is not supported"},
      {"k", std::int64_t{5}, "4 or less"},
  }));
  GraphBuilder model = mixture_of(layer, layer, {4}, 1);
  model.nodes[0].attrs.set(name, value);
  CHECK_THAT(error_from([&] { Compiler(model.build(), {}); }).what(), Catch::Matchers::ContainsSubstring(words));
}

}  // namespace
}  // namespace tandem::test
