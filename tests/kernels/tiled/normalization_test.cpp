// Softmax and normalisations, against the portable kernels.

#include "tests/kernels/tiled/layers.h"

namespace tandem::test {
namespace {

TEST_CASE("batch normalisation of planes, and the logarithm of softmax") {
  Bench bench(each_tuning());
  for (const bool rectifies : {false, true}) {
    Layers layers{bench, bench.variable({2, 5, 7, 9})};
    layers.then("BatchNormalization",
                {bench.constant({5}), bench.constant({5}), bench.constant({5}), bench.constant({5}, 0.5, 2)});
    if (rectifies) layers.then("Relu");
    CHECK(layers.check() == "tiled:affine");
  }
  Layers layers{bench, bench.variable({11, 37})};
  bench.values(layers.last)[3] = -INFINITY;
  bench.values(layers.last)[40] = NAN;
  layers.then("LogSoftmax");
  CHECK(layers.check() == "tiled:softmax");
}

TEST_CASE("a layer normalisation gives the true answer beside a no-data value") {
  Bench bench(each_tuning());
  Layers layers{bench, bench.variable({2, 65})};
  bench.values(layers.last)[0] = bench.values(layers.last)[65 + 5] = -3.4e38F;
  layers.then("LayerNormalization", {bench.constant({65}, 1, 1)});
  const KernelChoice choice = bench.choose(layers.group);
  REQUIRE(choice.name == "tiled:normalize");
  std::vector<double> expected(130, 1.0 / 8);  // One outlier among n is sqrt(n - 1) deviations from the mean.
  expected[0] = expected[65 + 5] = -8;
  require_close(bench.run(layers.group, choice, true), expected);
}

TEST_CASE("a batch normalisation with its activation") {
  Bench bench(each_tuning());
  for (const std::int64_t channels : {16, 37}) {
    Layers layers{bench, bench.variable({2, channels, 23, 19})};
    layers.last.layout.strides = channels_last(layers.last.shape());
    layers.then("BatchNormalization", {bench.constant({channels}), bench.constant({channels}),
                                       bench.constant({channels}), bench.constant({channels}, 0.5, 2)});
    layers.then(channels == 16 ? "Relu" : "Swish");
    CHECK(layers.check() == "tiled:affine");
  }
}

TEST_CASE("Softmax is NaN in just the rows where its formula is") {
  Bench bench(each_tuning());
  for (const std::int64_t length : {9, 45, 64, 1001}) {
    Layers layers{bench, bench.variable({2, 4, length}, -50, 50)};
    const auto row = [&](std::int64_t i) { return bench.values(layers.last).subspan(i * length, length); };
    std::ranges::fill(row(1), -INFINITY);
    std::ranges::fill(row(2).first(length - 2), -INFINITY);
    row(4)[7] = NAN;
    row(5)[length - 1] = INFINITY;
    std::ranges::fill(row(6), std::numeric_limits<float>::lowest());
    layers.then("Softmax");
    CHECK(layers.check() == "tiled:softmax");
  }
}

TEST_CASE("Softmax keeps the tiny shares whose logarithm a model may take") {
  Bench bench(each_tuning());
  const Operand x = bench.variable({1, 16}, 0, 0);
  bench.values(x)[0] = 90;
  const Group group{bench.call("Softmax", {x})};
  CHECK(std::abs(std::log(bench.run(group, bench.choose(group))[1]) + 90) < 1e-3);
}

TEST_CASE("own layer normalisation, also far from zero") {
  Bench bench(each_tuning());
  for (const std::int64_t length : {9, 37, 384}) {
    for (const float middle : {0.0F, 30.0F}) {
      Layers layers{bench, bench.variable({3, 7, length}, middle - 1, middle + 1)};
      layers.then("LayerNormalization", {bench.constant({length}), length > 9 ? bench.constant({length}) : Operand()});
      CHECK(layers.check() == "tiled:normalize");
    }
  }
}

TEST_CASE("group and instance normalisation of channels-last images, also far from zero and beside NaN") {
  Bench bench(each_tuning());
  for (const auto& [groups, depth, side] :
       std::vector<std::array<std::int64_t, 3>>{{4, 3, 37}, {19, 1, 9}, {3, 90, 2}}) {
    const std::int64_t channels = groups * depth;
    Layers layers{bench, bench.variable({2, groups, depth, side, side}, 29, 31)};
    layers.last.layout.strides = {channels * side * side, depth, 1, channels * side, channels};
    bench.values(layers.last).back() = NAN;
    layers.then("LayerNormalization", {bench.constant({groups, depth, 1, 1}), bench.constant({groups, depth, 1, 1})},
                {{"axis", 2}});
    CHECK(layers.check() == "tiled:normalize");
  }
}

}  // namespace
}  // namespace tandem::test
