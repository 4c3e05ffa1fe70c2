#include <cmath>

#include "tests/conformance/operator_cases.h"

namespace tandem::test {
namespace {

Tensor floats(const Shape& shape, const Floats& values) { return Tensor::of(shape, values); }
Tensor floats(const Floats& values) { return floats({std::ssize(values)}, values); }

std::vector<OperatorCase> normalization_cases() {
  // Their sum is [[1, 7], [-2, 2]], whose rows have mean squares of 25 and 4, and variances of 9 and 4.
  const Tensor x = floats({1, 2, 2}, {0, 3, -4, 1});
  const Tensor skip = floats({2, 2}, {1, 4, 2, 1});
  const Tensor sum = floats({1, 2, 2}, {1, 7, -2, 2});
  const Tensor scale = floats({10, 1});
  const auto for_rows = [](float first, float second) { return floats({1, 2, 1}, {first, second}); };
  const Tensor by_squares = floats({1, 2, 2}, {2, 1.4F, -10, 1});
  const Attributes exact{{"epsilon", 0.0F}};
  return {
      {"SimplifiedLayerNormalization", {sum, scale}, {by_squares, for_rows(0.2F, 0.5)}, exact},
      {"SimplifiedLayerNormalization",
       {sum, floats({2, 2}, {1, 1, 1, 2})},
       {floats({1, 2, 2}, {0.25, 1.75, -0.5, 1})},
       {{"axis", 1}, {"epsilon", 1.5F}, {"stash_type", 1}}},
      {"com.microsoft.SkipSimplifiedLayerNormalization",
       {x, skip, scale},
       {by_squares, for_rows(0, 0), for_rows(0.2F, 0.5), sum}},
      {"com.microsoft.SkipSimplifiedLayerNormalization",
       {floats({1, 2}, {0, 3}), floats({1, 2}, {2, 2}), scale, floats({-1, 2})},
       {floats({1, 2}, {1, 0.7F})},
       {{"epsilon", 75.0F}}},
      {"com.microsoft.SkipLayerNormalization",
       {x, skip, scale, floats({1, 2})},
       {floats({1, 2, 2}, {-9, 3, -9, 3}), for_rows(4, 0), for_rows(1 / 3.F, 0.5), sum}},
      {"com.microsoft.SkipLayerNormalization",
       {floats({1, 2}, {0, 3}), floats({1, 2}, {2, 2}), scale, {}, floats({-1, 2})},
       {floats({1, 2}, {-6, 0.6F})},
       {{"epsilon", 16.0F}}},
  };
}

// Position 0 turns nothing, position 1 a quarter of a circle, and position 2 a half.
std::vector<OperatorCase> rotary_cases() {
  const std::string op = "com.microsoft.RotaryEmbedding";
  const Floats features{1, 2, 3, 4, 5, 6, 7, 8};
  const Tensor cos = floats({3, 1}, {1, 0, -1});
  const Tensor sin = floats({3, 1}, {0, 1, 0});
  const Tensor two_cos = floats({3, 2}, {1, 1, 0, 0, -1, -1});
  const Tensor two_sin = floats({3, 2}, {0, 0, 1, 1, 0, 0});
  const Tensor from_one = Tensor::of({1}, Ints{1});
  const Tensor each = Tensor::of({1, 2}, Ints{1, 0});
  return {
      {op, {floats({1, 2, 4}, features), from_one, cos, sin}, {floats({1, 2, 4}, {-2, 1, -4, 3, -5, -6, -7, -8})}},
      {op,
       {floats({1, 1, 2, 4}, features), each, two_cos, two_sin},
       {floats({1, 1, 2, 4}, {-3, -4, 1, 2, 5, 6, 7, 8})},
       {{"scale", 2.0F}, {"is_packed_batching", 1}}},
      {op,
       {floats({1, 2, 4}, features), each, two_cos, two_sin},
       {floats({1, 2, 4}, {-2, 1, -4, 3, 5, 6, 7, 8})},
       {{"interleaved", 1}}},
      {op,
       {floats({1, 2, 4}, features), from_one, cos, sin},
       {floats({1, 2, 4}, {-2, 1, 3, 4, -5, -6, 7, 8})},
       {{"rotary_embedding_dim", 2}, {"num_heads", 1}}},
  };
}

// At 1 and -1. The numbers are PyTorch's.
std::vector<OperatorCase> gelu_cases() {
  const Tensor x = floats({1, -1});
  const Tensor half = floats({0.5, -0.5});
  const Tensor exact = floats({0.8413447F, -0.1586553F});
  const Tensor by_tanh = floats({0.841192F, -0.158808F});
  return {{"com.microsoft.Gelu", {x}, {exact}},
          {"com.microsoft.BiasGelu", {half, half}, {exact}},
          {"com.microsoft.FastGelu", {x}, {by_tanh}},
          {"com.microsoft.FastGelu", {half, half}, {by_tanh}},
          {"com.microsoft.QuickGelu", {x}, {floats({0.8457957F, -0.1542042F})}},
          {"com.microsoft.QuickGelu", {x}, {floats({0.75, -0.25})}, {{"alpha", std::log(3.0F)}}}};
}

// Two heads with a depth of 1. A key of log(3) counts three times as much as one of 0, for a query of 1.
std::vector<OperatorCase> multi_head_cases() {
  const float three = std::log(3.0F);
  const auto with = [](std::vector<Tensor> inputs, std::vector<Tensor> outputs, Attributes attrs = {}) {
    attrs.set("num_heads", std::int64_t{2});
    return OperatorCase{"com.microsoft.MultiHeadAttention", std::move(inputs), std::move(outputs), std::move(attrs)};
  };
  const auto tokens = [](const Floats& values) { return floats({1, std::ssize(values) / 2, 2}, values); };
  const auto heads = [](const Floats& values) { return floats({1, 2, std::ssize(values) / 2, 1}, values); };
  const auto mask = [](const Shape& shape, const std::vector<std::int32_t>& values) {
    return Tensor::of(shape, values);
  };
  const Tensor q = tokens({1, 1, 0, -1});
  const Tensor k = tokens({0, 0, three, three});
  const Tensor v = tokens({4, 40, 8, 80});
  const Tensor y = tokens({7, 70, 6, 50});
  const Tensor all_k = heads({0, three, 0, three});
  const Tensor all_v = heads({4, 8, 40, 80});
  const Tensor first_only = tokens({4, 40, 4, 40});
  const Attributes causal{{"unidirectional", 1}};
  return {
      with({q, k, v}, {y, all_k, all_v}),
      with({floats({1, 2, 2, 3, 1}, {1, 0, 4, 1, 0, 40, 0, three, 8, -1, three, 80})}, {y, all_k, all_v}),
      with({q, floats({1, 2, 2, 2, 1}, {0, 4, 0, 40, three, 8, three, 80})}, {y}),
      with({tokens({0, 1, -1, -1}), k, v, floats({1, 0, 5, 0, 1, 2})},
           {tokens({8, 72, 7, 52}), heads({5, 5 + three, 0, three})}),
      with({tokens({0, 1, -1, -1}), all_k, all_v, floats({1, 0, 5, 0, 1, 2})}, {y, all_k, all_v}),
      with({q, k, v}, {tokens({5, 50, 6, 70})}, {{"scale", -1.0F}}),
      with({q, k, v}, {tokens({4, 40, 6, 50})}, causal),
      with({tokens({0, -1}), tokens({three, three}), tokens({8, 80}), {}, {}, {}, heads({0, 0}), heads({4, 40})},
           {tokens({6, 50}), all_k, all_v}, causal),
      with({q, k, v, {}, mask({1}, {1})}, {first_only}),
      with({q, k, v, {}, mask({5}, {1, 0, 2, 0, 2})}, {first_only}),
      with({q, k, v, {}, mask({1, 2}, {0, 1})}, {tokens({7, 70, 7, 70})},
           {{"mask_filter_value", -three}, {"scale", 1e-9F}}),
      with({q, k, v, {}, mask({1, 2, 2}, {0, 1, 1, 1}), floats({1, 1, 2, 2}, {0, 0, 0, three})},
           {tokens({8, 80, 7, 60})}),
  };
}

// Three experts with one feature in and out. The router's softmax is [0.5, 0.3, 0.2] for the first token, and
// [0.1, 0.3, 0.6] for the second.
std::vector<OperatorCase> mixture_cases() {
  const Tensor x = floats({1, 2, 1}, {1, -2});
  const Tensor logits =
      floats({2, 3}, {std::log(5.0F), std::log(3.0F), std::log(2.0F), 0, std::log(3.0F), std::log(6.0F)});
  const auto each = [](const Floats& values) { return floats({3, std::ssize(values) / 3, 1}, values); };
  const Tensor ones = each({1, 1, 1});
  const Tensor tens = each({1, 10, 100});
  const auto with = [&](const std::vector<Tensor>& layers, float first, float second, Attributes attrs) {
    OperatorCase given{"com.microsoft.MoE", {x, logits}, {floats({1, 2, 1}, {first, second})}, std::move(attrs)};
    given.inputs.insert(given.inputs.end(), layers.begin(), layers.end());
    return given;
  };
  const auto top = [](const std::string& activation, Attributes attrs = {}) {
    attrs.set("activation_type", activation);
    attrs.set("normalize_routing_weights", std::int64_t{1});
    return attrs;
  };
  const auto swish = [](float value) { return value / (1 + std::exp(-value)); };
  const Tensor gate_and_up = each({3, 5, 0, 0, 1, 2});
  const std::string identity = "identity";
  return {
      with({tens, {}, ones}, 3.5, 0, {{"k", 2}, {"use_sparse_mixer", 0}}),
      with({tens, floats({3, 1}, {1, 2, 3}), ones, floats({3, 1}, {0, 0, 7})}, 5.75, -132 - 2 / 3.F,
           top(identity, {{"k", 2}})),
      with({tens, {}, ones}, 1, 0, top("relu2")),
      with({ones, {}, ones}, 0.841192F, -0.0454023F, top("gelu")),
      with({ones, {}, ones, {}, tens, floats({3, 1}, {1, 0, 199})}, 2 * swish(1), -swish(-2), top("silu")),
      with({ones, {}, ones, {}, tens}, swish(2) / 2, swish(-4) / 2 * -200, top("swiglu", {{"activation_alpha", 2.0F}})),
      with({gate_and_up, {}, ones}, swish(2) * 3, -swish(-2),
           top("swiglu", {{"swiglu_fusion", 1}, {"swiglu_limit", 2.0F}, {"activation_beta", 1.0F}})),
      with({gate_and_up, {}, ones}, 4, -2 * swish(-2),
           top("swiglu", {{"swiglu_fusion", 2}, {"swiglu_limit", 2.0F}, {"swiglu_limit_after_activation", 1}})),
      with({each({1, 5, 0, 0, 1, 2}), {}, ones}, 5 * 0.841192F, 4 * 0.0454023F, top("geglu", {{"swiglu_fusion", 1}})),
      // Among equal logits the first wins.
      {"com.microsoft.MoE",
       {floats({2, 1}, {1, 1}), floats({2, 3}, {0, 0, 0, -INFINITY, 5, 5}), tens, {}, ones},
       {floats({2, 1}, {1, 10})},
       top(identity)},
  };
}

// Two experts of 4 features, whose codes have 2 bits. The router's softmax is [0.25, 0.75].
std::vector<OperatorCase> quantized_mixture_cases() {
  const auto bytes = [](const Shape& shape, const std::vector<std::uint8_t>& values) {
    return Tensor::of(shape, values);
  };
  // Less the middle code of 2, these are the identity and its negative, and then both reversed.
  const Tensor plain = bytes({2, 4, 1}, {0xab, 0xae, 0xba, 0xea, 0xa9, 0xa6, 0x9a, 0x6a});
  const Tensor reversed = bytes({2, 4, 1}, {0xea, 0xba, 0xae, 0xab, 0x6a, 0x9a, 0xa6, 0xa9});
  const Tensor ones = floats({2, 4}, Floats(8, 1));
  const Tensor scales = floats({2, 4}, {1, 1, 1, 1, 1, 2, 3, 4});
  const Attributes attrs{{"activation_type", std::string("identity")},
                         {"expert_weight_bits", 2},
                         {"quant_type", std::string("int")},
                         {"weights_prepacked", 0}};
  const OperatorCase base{
      "com.microsoft.QMoE",
      {floats({1, 4}, {1, 2, 3, 4}), floats({1, 2}, {0, std::log(3.0F)}), plain, scales, {}, reversed, ones},
      {floats({1, 4}, {12, 6.75, 3, 0.75})},
      attrs};
  // The second expert's first row has a zero point of 1, which adds the sum of the features to it.
  OperatorCase shifted = base;
  shifted.inputs.resize(15);
  shifted.inputs[11] = bytes({2, 1}, {0xaa, 0xa9});
  shifted.inputs[14] = floats({1, 2}, {3, 1});
  shifted.attrs.set("k", std::int64_t{2});
  shifted.attrs.set("normalize_routing_weights", std::int64_t{1});
  shifted.outputs = {floats({1, 4}, {7, 4.5, 2.5, -1.5})};
  // One expert of 16 ones. Each of fc1's rows sums to 32, which is limited to 20, of fc3's to 16, and of fc2's to their
  // product.
  const auto filled = [&](std::int64_t length, std::uint8_t byte) {
    return bytes({1, 16, length}, std::vector<std::uint8_t>(16 * length, byte));
  };
  const auto blocks = [](float scale) { return floats({1, 16, 1}, Floats(16, scale)); };
  const OperatorCase mixed{"com.microsoft.QMoE",
                           {floats({1, 16}, Floats(16, 1)),
                            floats({1, 1}, {0}),
                            filled(8, 0x99),
                            blocks(2),
                            {},
                            filled(16, 129),
                            blocks(0.0625),
                            {},
                            filled(4, 0xaa),
                            blocks(1),
                            {},
                            {},
                            {},
                            filled(1, 1)},
                           {floats({1, 16}, Floats(16, 320))},
                           {{"block_size", 16},
                            {"accuracy_level", 4},
                            {"activation_type", std::string("swiglu")},
                            {"swiglu_limit", 20.0F},
                            {"fc1_expert_weight_bits", 4},
                            {"fc2_expert_weight_bits", 8},
                            {"fc3_expert_weight_bits", 2}}};
  return {base, shifted, mixed};
}

// A query of zeros sees its keys alike, and so gives the mean of their values.
std::vector<OperatorCase> cache_cases() {
  const std::string op = "com.microsoft.GroupQueryAttention";
  const Tensor zeros = floats({1, 2, 4}, Floats(8));
  const Tensor keys = floats({1, 2, 2}, {3, 3, -4, 4});
  const Tensor values = floats({1, 2, 2}, {2, 4, 6, 0});
  const auto integers = [](const Shape& shape, int number) { return Tensor::of<std::int32_t>(shape, {number}); };
  const Tensor scale = floats({1, 2});
  const Tensor cache = floats({2, 3, 1}, {1, 2, 3, 4, 5, 6});
  const Tensor update = floats({2, 2, 1}, {7, 8, 9, 10});
  return {
      {op,
       {zeros, keys, values, floats({1, 1, 1, 2}, {1, 1}), floats({1, 1, 1, 2}, {4, 2}), integers({1}, 2),
        integers({}, 3)},
       {floats({1, 2, 4}, {3, 3, 3, 3, 4, 2, 4, 2}), floats({1, 1, 3, 2}, {1, 1, 3, 3, -4, 4}),
        floats({1, 1, 3, 2}, {4, 2, 2, 4, 6, 0})},
       {{"num_heads", 2},
        {"kv_num_heads", 1},
        {"scale", 1.0F},
        {"softcap", 1.0F},
        {"causal", 1},
        {"sliding_window_cache", 0},
        {"qk_output", 0},
        {"k_quant_type", "NONE"},
        {"v_quant_type", "NONE"},
        {"kv_cache_bit_width", 0}}},
      // The keys are normalised, and the second turns by a quarter. Each query shares with a sink of zero.
      {op,
       {zeros,
        keys,
        values,
        {},
        {},
        integers({1}, 1),
        integers({}, 2),
        floats({2, 1}, {1, 0}),
        floats({2, 1}, {0, 1}),
        {},
        {},
        {},
        {},
        {},
        scale,
        scale},
       {floats({1, 2, 4}, {1, 2, 1, 2, 3, 0, 3, 0}), floats({1, 1, 2, 2}, {1, 2, -2, -1})},
       {{"num_heads", 2},
        {"kv_num_heads", 1},
        {"do_rotary", 1},
        {"rotary_interleaved", 1},
        {"local_window_size", 1},
        {"smooth_softmax", 1},
        {"qk_norm_epsilon", 9.0F},
        {"q_norm_epsilon", 1.0F},
        {"k_norm_epsilon", 0.0F}}},
      {"TensorScatter", {cache, update, Tensor::of({2}, Ints{1, 0})}, {floats({2, 3, 1}, {1, 7, 8, 9, 10, 6})}},
      {"TensorScatter",
       {cache, update, Tensor::of({2}, Ints{2, 4})},
       {floats({2, 3, 1}, {8, 2, 7, 4, 9, 10})},
       {{"axis", 1}, {"mode", "circular"}}},
  };
}

}  // namespace

std::vector<OperatorCase> transformer_cases() {
  std::vector<OperatorCase> cases;
  for (const auto family : {normalization_cases, rotary_cases, gelu_cases, multi_head_cases, cache_cases, mixture_cases,
                            quantized_mixture_cases})
    std::ranges::move(family(), std::back_inserter(cases));
  return cases;
}

}  // namespace tandem::test
