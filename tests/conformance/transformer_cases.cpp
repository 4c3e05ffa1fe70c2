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

}  // namespace

std::vector<OperatorCase> transformer_cases() {
  std::vector<OperatorCase> cases;
  for (const auto family : {normalization_cases, rotary_cases}) std::ranges::move(family(), std::back_inserter(cases));
  return cases;
}

}  // namespace tandem::test
