// Where quantised values lie, and how much they take.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/text.h"
#include "formats/model_file.h"
#include "tests/runtime/quantized/support.h"

namespace tandem::test {
namespace {

using Catch::Matchers::ContainsSubstring;

constexpr std::int64_t layer_width = 128;
constexpr std::int64_t layer_count = 8;

// Pointwise convolutions in QDQ form over x[1,layer_width,n,n], whose weights come first, as tools write them.
GraphBuilder quantized_layers(Draw& draw) {
  GraphBuilder model{.inputs = {float_input("x", {1, layer_width, -1, -1})},
                     .constants = {{"s", Tensor::of<float>({}, {1 / 64.F})},
                                   {"ws", Tensor::of<float>({}, {1 / 1024.F})},
                                   {"z", Tensor::of<std::uint8_t>({}, {128})}},
                     .outputs = {concat("real", layer_count)}};
  for (int layer = 0; layer < layer_count; ++layer) {
    model.constants.emplace_back(concat("codes", layer), draw.codes(DType::int8, {layer_width, layer_width, 1, 1}));
    model.nodes.push_back({concat("w", layer), "DequantizeLinear", {concat("codes", layer), "ws"}});
  }
  for (int layer = 0; layer <= layer_count; ++layer) {
    model.nodes.push_back(
        {concat("q", layer), "QuantizeLinear", {layer == 0 ? "x" : concat("conv", layer - 1), "s", "z"}});
    model.nodes.push_back({concat("real", layer), "DequantizeLinear", {concat("q", layer), "s", "z"}});
    if (layer < layer_count)
      model.nodes.push_back({concat("conv", layer), "Conv", {concat("real", layer), concat("w", layer)}});
  }
  return model;
}

TEST_CASE("only codes cross a link, and weights are never stored wide", "[quantized]") {
  Draw draw(0);
  const DeviceId device = GENERATE(sim0, cuda0);
  // The second also matches the nodes that quantise and dequantise, but not those that belong to these layers.
  const std::string pattern = GENERATE("conv[2-5]", "[cqr]*[2-5]");
  const Compiler compiler(quantized_layers(draw).build(), {.place = {{pattern, device}}});
  const Plan plan = compiler.plan_from_host({{"batch", {2}}});
  for (const Step& step : plan.steps) {
    if (step.kind == Step::Kind::copy) CHECK(step.reads.front().bytes == 4 * layer_width);
  }
  CHECK(plan.transfers.size() == 2);
  std::size_t stored = 0;
  for (const Weight& weight : plan.weights) stored += weight.packing.bytes;
  CHECK(stored < 1.25 * layer_count * layer_width * layer_width);
  CHECK(plan.arenas.back().bytes < 2 * sizeof(float) * layer_width * layer_width);
}

TEST_CASE("a rule for the nodes that dequantise binds them", "[quantized]") {
  Draw draw(0);
  const Plan plan =
      Compiler(quantized_layers(draw).build(), {.place = {{"real3", sim0}}}).plan_from_host({{"batch", {2}}});
  CHECK(plan.transfers.size() == 2);
}

TEST_CASE("a quantised model gives the same answers when it is streamed, placed by auto, or resized", "[quantized]") {
  Draw draw(1);
  const Graph graph = quantized_layers(draw).build();
  const Options options = GENERATE(Options{.device = sim0, .budgets = {{sim0, 100'000}}},
                                   Options{.place_auto = true, .devices = {host_device, sim0}});
  const auto program = std::make_shared<const Program>(graph, options);
  Executor session(program);
  for (const std::int64_t side : {3, 5, 4, 6}) {
    const std::vector inputs{random_floats({1, layer_width, side, side}, draw.random)};
    Tensor output;
    session.run(inputs, std::span(&output, 1));
    // Its scales are powers of two, so even reals are exact.
    CHECK(floats_of(output) == floats_of(run_once(graph, {.threads = 1, .fuse = false}, inputs).at(0)));
  }
  CHECK(program->plans_made < 4);  // How many shapes a plan serves under the budget depends on the processor's kernels.
}

TEST_CASE("pools, views and concatenations move codes", "[quantized]") {
  Draw draw(2);
  const Tensor x = draw.codes(DType::int8, {1, 16, 4, 4});
  const GraphBuilder model{
      .inputs = {input_like("x", x)},
      .constants = {{"s", Tensor::of<float>({}, {0.3F})},
                    {"t", Tensor::of<float>({}, {0.7F})},
                    {"z", Tensor::of<std::int8_t>({}, {5})}},
      .nodes = {{"a", "DequantizeLinear", {"x", "s", "z"}},
                {"b", "DequantizeLinear", {"x", "t", "z"}},
                {"pool", "MaxPool", {"a"}, {{"kernel_shape", Ints{3, 3}}, {"pads", Ints{1, 1, 1, 1}}}},
                {"turned", "Transpose", {"b"}, {{"perm", Ints{0, 1, 3, 2}}}},
                {"both", "Concat", {"pool", "turned"}, {{"axis", 1}}},
                {"y", "QuantizeLinear", {"both", "s", "z"}}},
      .outputs = {"y"}};
  for (const PlannedKernel& kernel : Compiler(model.build(), {}).plan_from_host().kernels)
    CHECK(kernel.results.at(0)->type.dtype == DType::int8);
  CHECK(numbers_in(run_once(model.build(), {}, {x}).at(0)) ==
        numbers_in(run_once(model.build(), {.fuse = false}, {x}).at(0)));
}

TEST_CASE("tied embeddings are stored once", "[quantized]") {
  Draw draw(3);
  const Tensor codes = draw.codes(DType::uint8, {512, 2, 16});
  const GraphBuilder model{
      .inputs = {{"ids", DType::int64, {{3}}}},
      .constants = {{"b", codes},
                    {"s", random_floats({512, 2}, draw.random)},
                    {"rows", Tensor::of({2}, Ints{512, 32})}},
      .nodes = {{"table", "Reshape", {"b", "rows"}},
                {"x", "com.microsoft.GatherBlockQuantized", {"table", "ids", "s"}, {{"block_size", 32}}},
                {"y", "com.microsoft.MatMulNBits", {"x", "b", "s"}, {{"K", 64}, {"N", 512}, {"block_size", 32}}}},
      .outputs = {"y"}};
  std::size_t stored = 0;
  for (const Weight& weight :
       Compiler(model.build(), {.device = GENERATE(host_device, cuda0)}).plan_from_host().weights)
    stored += weight.packing.bytes;
  CHECK(stored < codes.bytes() + sizeof(float) * 512 * 2 + 100);
}

TEST_CASE("weights of 2 and 4 bits stay packed on every device, for all shapes", "[quantized]") {
  Draw draw(6);
  const DType dtype = GENERATE(DType::int4, DType::uint4, DType::int2);
  const GraphBuilder model{.inputs = {{"ids", DType::int64, {{-1, "n"}}}},
                           .constants = {{"table", draw.codes(dtype, {512, 64})},
                                         {"filters", draw.codes(dtype, {32, 64, 8})},
                                         {"s", Tensor::of<float>({}, {0.25F})},
                                         {"image", Tensor::of({3}, Ints{-1, 64, 1})}},
                           .nodes = {{"reals", "DequantizeLinear", {"table", "s"}},
                                     {"rows", "Gather", {"reals", "ids"}},
                                     {"x", "Reshape", {"rows", "image"}},
                                     {"w", "DequantizeLinear", {"filters", "s"}},
                                     {"y", "Conv", {"x", "w"}, {{"pads", Ints{4, 4}}}}},
                           .outputs = {"y"}};
  for (const DeviceId device : {host_device, cuda0}) {
    std::size_t stored = 0;
    for (const Weight& weight : Compiler(model.build(), {.device = device}).plan_from_host({{"n", {3}}}).weights)
      stored += weight.packing.bytes;
    CHECK(stored < (512 + 32 * 8) * 64 * bits_of(dtype) / 8 + 100U);
  }
  const auto program = std::make_shared<const Program>(model.build(), Options());
  Executor session(program);
  for (const Ints& ids : {Ints{511, 7}, Ints{1, 2, 3}, Ints{9}}) {
    const std::vector inputs{Tensor::of({std::ssize(ids)}, ids)};
    Tensor output;
    session.run(inputs, std::span(&output, 1));
    CHECK(floats_of(output) == floats_of(run_once(model.build(), {.fuse = false}, inputs).at(0)));
  }
}

TEST_CASE("only the rows that are looked up are dequantised, also after compiling", "[quantized]") {
  Draw draw(4);
  const GraphBuilder model{
      .inputs = {{"ids", DType::int64, {{1}, {2}}}},
      .constants = {{"b", draw.codes(DType::int4, {999, GENERATE(32, 27)})},
                    {"s", random_floats({999, 2}, draw.random)}},
      .nodes = {{"table", "DequantizeLinear", {"b", "s"}, {{"block_size", 16}}}, {"y", "Gather", {"table", "ids"}}},
      .outputs = {"y"}};
  const Scratch scratch;
  save_graph(Compiler(model.build(), {}).precompiled(), scratch.path("m.json"));
  const Graph compiled = load_graph(scratch.path("m.json"));
  CHECK(Compiler(compiled, {}).plan_from_host().arenas.front().bytes < 4096);
  const std::vector ids{Tensor::of({1, 2}, Ints{998, 7})};
  CHECK(floats_of(run_once(compiled, {}, ids).at(0)) == floats_of(run_once(model.build(), {.fuse = false}, ids).at(0)));
}

TEST_CASE("malformed scales, zero points and blocks are refused by name", "[quantized]") {
  Draw draw(5);
  const auto refusal = [&](const std::string& op, std::vector<std::string> inputs, const Attributes& attrs) {
    const GraphBuilder model{.inputs = {float_input("x", {2, 32})},
                             .constants = {{"codes", draw.codes(DType::uint8, {4, 16})},
                                           {"turned", draw.codes(DType::uint8, {16, 4})},
                                           {"three", random_floats({3}, draw.random)},
                                           {"four", random_floats({4}, draw.random)},
                                           {"signed", draw.codes(DType::int8, {4})},
                                           {"nibbles", draw.codes(DType::int4, {32})}},
                             .nodes = {{"bad", op, std::move(inputs), attrs}},
                             .outputs = {"bad"}};
    const std::string message = error_from([&] { Program(model.build(), {}); }).what();
    CHECK_THAT(message, ContainsSubstring("node \"bad\""));
    return message;
  };
  const auto n_bits = [&](std::vector<std::string> inputs, const std::string& attribute, std::int64_t value) {
    Attributes attrs{{"K", 32}, {"N", 4}, {"block_size", 32}};
    attrs.set(attribute, value);
    return refusal("com.microsoft.MatMulNBits", std::move(inputs), attrs);
  };
  CHECK_THAT(refusal("DequantizeLinear", {"codes", "three"}, {{"axis", 0}}),
             ContainsSubstring("float32[3], but [4,16] needs [4]"));
  CHECK_THAT(refusal("DequantizeLinear", {"codes", "four"}, {{"block_size", 8}}), ContainsSubstring("needs [4,2]"));
  CHECK_THAT(refusal("DequantizeLinear", {"codes", "four", "signed"}, {{"axis", 0}}),
             ContainsSubstring("int8[4], but the quantised values are uint8"));
  CHECK_THAT(refusal("QuantizeLinear", {"x", "three", "signed"}, {}), ContainsSubstring("but the scale is float32[3]"));
  CHECK_THAT(refusal("QuantizeLinear", {"x", "three"}, {{"precision", 10}}),
             ContainsSubstring("a precision of float16"));
  CHECK_THAT(refusal("Abs", {"nibbles"}, {}), ContainsSubstring("cannot compute with int4"));
  CHECK_THAT(n_bits({"x", "codes", "three"}, "bits", 4), ContainsSubstring("the scales are float32[3]"));
  CHECK_THAT(n_bits({"x", "turned", "four"}, "bits", 4), ContainsSubstring("the weights are uint8[16,4]"));
  CHECK_THAT(n_bits({"x", "codes", "four"}, "bits", 3), ContainsSubstring("bits is 3"));
  CHECK_THAT(n_bits({"x", "codes", "four"}, "block_size", 24), ContainsSubstring("power of two"));
  CHECK_THAT(n_bits({"x", "codes", "four"}, "weight_prepacked", 1), ContainsSubstring("GPU kernels"));
  CHECK_THAT(n_bits({"x", "codes", "four", "", "signed"}, "bits", 4), ContainsSubstring("g_idx"));
}

}  // namespace
}  // namespace tandem::test
