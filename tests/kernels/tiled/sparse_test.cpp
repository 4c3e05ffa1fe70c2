// Products whose rows are mostly zeros, which the kernels skip.

#include "tests/kernels/tiled/layers.h"

namespace tandem::test {
namespace {

// Leaves about one element in `one_in`.
Operand thinned(Bench& bench, const Shape& shape, std::int64_t one_in = 8) {
  const Operand operand = bench.variable(shape);
  for (float& x : bench.values(operand)) x = bench.draw(1, one_in) == 1 ? x : 0;
  return operand;
}

TEST_CASE("products of sparse rows, with every width of slab and several blocks of depth and of rows") {
  const cpu::Tuning tuning = each_tuning();
  INFO(tuning.routines->instruction_set);
  Bench bench(tuning);
  const std::int64_t lanes = tuning.routines->lanes;
  for (std::int64_t vectors = 4; vectors <= 14; ++vectors) {
    const std::int64_t rows = vectors == 13 ? 125 : bench.draw(13, 20);
    const std::int64_t depth = vectors == 8 ? 600 : vectors == 13 ? 32 : bench.draw(90, 128);
    const std::int64_t columns = vectors == 13 ? 1600 : vectors * lanes - bench.draw(0, 1) * bench.draw(0, lanes - 1);
    Layers layers{bench, thinned(bench, {rows, depth}, 20)};
    layers.then("Gemm", {bench.constant({depth, columns}, -0.1F, 0.1F)});
    layers.then("Add", {bench.constant({layers.last.shape()[1]})});
    layers.maybe_add_residual();
    layers.maybe_activate();
    CHECK(layers.check() == "tiled:product");
  }
}

TEST_CASE("a sparse product reads the parts of a Concat") {
  Bench bench(each_tuning());
  std::vector<Operand> parts;
  for (const std::int64_t channels : {3, 530, 70}) parts.push_back(thinned(bench, {1, channels, 3, 5}, 20));
  Layers layers{bench, parts.back()};
  layers.then("Concat", parts, {{"axis", 1}});
  layers.convolve(190, {1, 1});
  CHECK(layers.check() == "tiled:product");
}

TEST_CASE("a sparse product keeps NaN in its rows, and makes it of zero times an infinite weight") {
  Bench bench(each_tuning());
  for (const bool is_weight : {false, true}) {
    for (const float extreme : {INFINITY, NAN}) {
      Layers layers{bench, thinned(bench, {20, 128})};
      const Operand weights = bench.constant({128, 192}, -0.1F, 0.1F);
      bench.values(is_weight ? weights : layers.last)[700] = extreme;
      layers.then("MatMul", {weights});
      CHECK(layers.check() == "tiled:product");
    }
  }
}

TEST_CASE("a convolution of a rectified image skips the weights of dead channels, unless one is not finite") {
  Bench bench(each_tuning());
  for (const std::int64_t side : {1, 3}) {
    for (const float weight : {0.1F, INFINITY, NAN}) {
      Layers layers{bench, thinned(bench, {1, 130, 5, 6}, 20)};
      layers.last.is_rectified = true;
      std::ranges::fill(bench.values(layers.last).subspan(60 * 30, 40 * 30), 0);
      const Operand weights = bench.constant({200, 130, 1, side}, -0.1F, 0.1F);
      bench.values(weights)[(199 * 130 + 70) * side] = weight;
      layers.then("Conv", {weights});
      CHECK(layers.check() == (side == 1 ? "tiled:product" : "tiled:gathered"));
    }
  }
}

}  // namespace
}  // namespace tandem::test
