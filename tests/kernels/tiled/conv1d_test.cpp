// Convolutions along one axis, against the direct sum.

#include "tests/kernels/tiled/layers.h"

namespace tandem::test {
namespace {

TEST_CASE("depthwise convolutions along one axis, with long windows") {
  Bench bench(each_tuning());
  for (int trial = 0; trial < 12; ++trial) {
    const std::int64_t channels = bench.draw(16, 40);
    Layers layers{bench, bench.variable({bench.draw(1, 2), channels, bench.draw(70, 300)})};
    layers.then("Conv", {bench.constant({channels, 1, bench.draw(1, 31)}), bench.constant({channels})},
                {{"group", channels},
                 {"pads", Ints{bench.draw(0, 33), bench.draw(0, 15)}},
                 {"strides", Ints{bench.draw(1, 3)}},
                 {"dilations", Ints{bench.draw(1, 2)}}});
    layers.maybe_activate();
    CHECK(layers.check() == "tiled:depthwise");
  }
}

TEST_CASE("convolutions along one axis, with any taps, dilation and padding") {
  Bench bench(each_tuning());
  for (int trial = 0; trial < 10; ++trial) {
    const bool steps = trial == 0;
    const Shape weights{steps ? 256 : bench.draw(32, 70), bench.draw(32, 37), trial % 4 == 1 ? 3 : bench.draw(3, 12)};
    Layers layers{bench, bench.variable({trial % 5 / 4 + 1, weights[1], trial == 1 ? 450 : bench.draw(60, 90)})};
    layers.then("Conv", {bench.constant(weights, -0.1F, 0.1F), bench.constant({weights[0]})},
                {{"pads", Ints{bench.draw(0, 14), bench.draw(0, 14)}},
                 {"strides", Ints{steps ? 2 : 1}},
                 {"dilations", Ints{bench.draw(1, 2)}}});
    if (trial % 2 == 0) layers.then("Mul", {bench.constant({weights[0], 1})});
    layers.maybe_add_residual();
    layers.maybe_activate();
    CHECK(layers.check() == (steps ? "tiled:gathered" : "tiled:winograd1d"));
  }
}

TEST_CASE("transposed convolutions along one axis") {
  Bench bench(each_tuning());
  for (int trial = 0; trial < 5; ++trial) {
    const auto [channels, filters, taps] = std::array{bench.draw(32, 37), bench.draw(32, 37), bench.draw(1, 6)};
    const auto [stride, dilation, pad] = std::array{bench.draw(1, 5), bench.draw(1, 2), bench.draw(0, 7)};
    const std::int64_t length = bench.draw(10, 110);
    const Operand x = bench.variable({2, channels, length});
    const Operand weights = bench.constant({channels, filters, taps}, -0.1F, 0.1F);
    Layers layers{bench, x};
    layers.then("ConvTranspose", {weights},
                {{"pads", Ints{pad, 1}}, {"strides", Ints{stride}}, {"dilations", Ints{dilation}}});
    const Operand residual = bench.variable(layers.last.shape());
    layers.then("Add", {residual});

    std::vector<double> expected(bench.values(residual).begin(), bench.values(residual).end());
    const std::int64_t outputs = residual.shape()[2];
    for (std::int64_t i = 0; i < x.type.count(); ++i) {
      const float sample = bench.values(x)[i];
      const std::span filter = bench.values(weights).subspan(i / length % channels * filters * taps, filters * taps);
      for (std::int64_t j = 0; j < std::ssize(filter); ++j) {
        const std::int64_t place = i % length * stride + j % taps * dilation - pad;
        if (place >= 0 && place < outputs)
          expected[(i / length / channels * filters + j / taps) * outputs + place] += sample * filter[j];
      }
    }
    const KernelChoice choice = bench.choose(layers.group);
    CHECK(choice.name == "tiled:transposed");
    require_close(bench.run(layers.group, choice, true), expected);
  }
}

TEST_CASE("along one axis, an extreme sample or weight disturbs only the outputs that depend on it") {
  Bench bench(each_tuning());
  for (const std::int64_t taps : {3, 7}) {
    for (const float extreme : {1e12F, INFINITY, NAN}) {
      for (const bool is_weight : {false, true}) {
        Layers layers{bench, bench.variable({1, 32, 40})};
        const Operand weights = bench.constant({32, 32, taps}, -0.1F, 0.1F);
        if (is_weight && std::isfinite(extreme)) continue;
        bench.values(is_weight ? weights : layers.last)[17] = extreme;
        layers.then("Conv", {weights});
        layers.then("Tanh");
        CHECK(layers.check() == "tiled:winograd1d");
      }
    }
  }
}

TEST_CASE("along one axis, an extreme sample does not leak through a tap that is masked") {
  Bench bench(each_tuning());
  Layers layers{bench, bench.variable({1, 32, 40})};
  const Operand weights = bench.constant({32, 32, 5}, -0.1F, 0.1F);
  for (std::int64_t tap = 1; tap < weights.type.count(); tap += 5) bench.values(weights)[tap] = 0;
  bench.values(layers.last)[20] = 1e12F;
  layers.then("Conv", {weights});
  layers.then("Tanh");
  CHECK(layers.check() == "tiled:winograd1d");
}

}  // namespace
}  // namespace tandem::test
