// First layers, depthwise and grouped convolutions and pools, alone and passing rows to each other.

#include "tests/kernels/tiled/layers.h"

namespace tandem::test {
namespace {

TEST_CASE("stems, depthwise and pointwise convolutions and pools, alone and passing rows to each other") {
  const cpu::Tuning tuning = each_tuning();
  INFO(tuning.routines->instruction_set);
  Bench bench(tuning);
  for (int trial = 0; trial < 24; ++trial) {
    const bool stem = trial % 3 == 0;
    Layers layers{bench, bench.variable({bench.draw(1, 2), stem ? bench.draw(1, 4) : bench.draw(16, 27),
                                         bench.draw(17, 23), bench.draw(17, stem ? 45 : 23)})};
    if (stem) {
      if (trial % 2 == 0) layers.last.layout.strides = channels_last(layers.last.shape());
      layers.convolve(bench.draw(16, 21), {bench.draw(2, 7), bench.draw(1, 5)},
                      {{"strides", Ints{bench.draw(1, 2), bench.draw(1, 2)}}, {"pads", layers.pads(3)}});
      layers.maybe_activate();
    }
    for (int layer = 0; layer <= trial % 4 && std::min(layers.last.shape()[2], layers.last.shape()[3]) >= 9; ++layer) {
      if (layer == 0 && trial % 3 == 1) {
        layers.convolve(bench.draw(16, 35), {1, 1});
        layers.maybe_activate();
      }
      const bool pools = bench.draw(0, 2) == 0;
      layers.slide(pools);
      if (!pools) layers.maybe_activate();
    }
    if (trial % 2 == 1) {
      layers.convolve(bench.draw(16, 35), {1, 1});
      layers.maybe_add_residual();
    }
    CHECK(layers.check() == "tiled:rows");
  }
}

TEST_CASE("a ring of rows is no taller than its image, however far a window reaches") {
  Bench bench(each_tuning());
  constexpr std::int64_t far = 1 << 30;
  Layers layers{bench, bench.variable({1, 16, 5, 9})};
  layers.convolve(16, {1, 1});
  layers.convolve(16, {3, 3}, {{"dilations", Ints{far, 1}}, {"pads", Ints{far, 1, far, 1}}}, 16);
  REQUIRE(bench.choose(layers.group).workspace_bytes < 1 << 16);
  CHECK(layers.check() == "tiled:rows");
}

TEST_CASE("the choice of a kernel takes no memory or time for each position of a vast axis") {
  Bench bench(each_tuning());
  const auto vast = [&](const Shape& shape) {
    Operand operand = bench.variable({1});
    operand.type.shape = shape;
    operand.layout = {row_major(shape)};
    return operand;
  };
  constexpr std::int64_t length = std::int64_t{1} << 33;
  for (const char* pool : {"MaxPool", "AveragePool"}) {
    const Call call = bench.call(pool, {vast({1, 16, 1, length})}, {{"kernel_shape", Ints{1, 2}}});
    CHECK(bench.choose({call}).name.starts_with("portable:"));
  }
  const Operand keys = vast({1, 1, length, 1});
  CHECK_FALSE(bench.device->target().keeps_whole(bench.call("DotProductAttention", {vast({1, 1, 1, 1}), keys, keys})));
}

TEST_CASE("grouped convolutions, whose groups are narrower or wider than a vector, keep the groups apart") {
  cpu::Tuning tuning = each_tuning();
  tuning.expands_weights = false;
  Bench bench(tuning);
  for (const auto& [groups, depth, filters] : std::vector<std::array<std::int64_t, 3>>{
           {11, 2, 2}, {7, 4, 4}, {5, 8, 8}, {3, 16, 16}, {2, 5, 32}, {3, 21, 16}}) {
    for (const std::int64_t stride : {1, 2}) {
      CAPTURE(groups, depth, filters, stride);
      Layers layers{bench, bench.variable({bench.draw(1, 2), groups * depth, bench.draw(5, 8), bench.draw(16, 21)})};
      bench.values(layers.last)[90 * depth] = NAN;
      const Ints pads = layers.pads(1);
      layers.convolve(groups * filters, {bench.draw(1, 4), 3},
                      {{"strides", Ints{bench.draw(1, 2), stride}}, {"pads", pads}}, groups);
      layers.maybe_activate();
      CHECK(layers.check() == "tiled:rows");
    }
  }
}

TEST_CASE("depthwise windows that share their loads, at each edge") {
  Bench bench(each_tuning());
  for (int trial = 0; trial < 24; ++trial) {
    const std::int64_t side = 3 + trial % 3 * 2;
    const std::int64_t stride = trial % 2 + 1;
    Layers layers{
        bench, bench.variable({1, bench.draw(16, 27), bench.draw(6, 9), bench.draw(7, 16) * stride + trial / 6 % 3})};
    layers.convolve(layers.last.shape()[1], {bench.draw(1, 5), side},
                    {{"strides", Ints{trial / 2 % 2 + 1, stride}}, {"pads", layers.pads(side / 2 + trial / 16)}},
                    layers.last.shape()[1]);
    layers.maybe_activate();
    CHECK(layers.check() == "tiled:rows");
  }
}

TEST_CASE("depthwise convolutions with large windows, in bands of rows and with any padding") {
  Bench bench(each_tuning());
  for (int trial = 0; trial < 6; ++trial) {
    const Ints kernel{trial == 1 ? 1 : bench.draw(8, 10), trial == 1 ? 64 : bench.draw(8, 14)};
    Layers layers{bench, bench.variable({trial % 2 + 1, bench.draw(16, 21), trial == 0 ? 43 : kernel[0] + trial,
                                         kernel[1] + trial})};
    bench.values(layers.last)[70] = trial == 2 ? INFINITY : 0;
    layers.convolve(layers.last.shape()[1], kernel, {{"pads", layers.pads(trial < 3 ? 4 : 12)}},
                    layers.last.shape()[1]);
    layers.maybe_add_residual();
    layers.maybe_activate();
    CHECK(layers.check() == "tiled:depthwise");
  }
}

TEST_CASE("own max pools keep NaN and minus infinity") {
  Bench bench(each_tuning());
  Layers layers{bench, bench.variable({1, 19, 6, 6})};
  std::ranges::fill(bench.values(layers.last), -INFINITY);
  for (const int at : {0, 40, 18 * 36 + 14}) bench.values(layers.last)[at] = NAN;
  layers.then("MaxPool", {}, {{"kernel_shape", Ints{3, 3}}, {"pads", Ints{1, 1, 1, 1}}});
  CHECK(layers.check() == "tiled:rows");
}

}  // namespace
}  // namespace tandem::test
