// Tandem's own kernels against the portable ones, on odd sizes and on every instruction set that this processor has.

#include "tests/kernels/tiled/layers.h"

namespace tandem::test {
namespace {

TEST_CASE("own products, with every size of tile and several blocks of depth and of rows") {
  const cpu::Tuning tuning = each_tuning();
  INFO(tuning.routines->instruction_set);
  Bench bench(tuning);
  for (int trial = 0; trial < 36; ++trial) {
    const std::int64_t rows = trial == 0 ? 151 : trial % 4 == 0 ? bench.draw(30, 70) : bench.draw(1, 13);
    const std::int64_t depth = trial == 0 ? 500 : trial % 4 == 1 ? bench.draw(513, 1100) : bench.draw(1, 40);
    const std::int64_t columns = trial == 0 ? 101 : bench.draw(8, 90);
    const float bound = 1.5F / std::sqrt(static_cast<float>(depth));
    Layers layers{bench, bench.variable(trial % 3 == 0 ? Shape{1, depth, rows, 1} : Shape{rows, depth})};
    if (trial % 3 == 0) layers.convolve(columns, {1, 1});
    if (trial % 3 == 1) layers.then("MatMul", {bench.constant({depth, columns}, -bound, bound)});
    if (trial % 3 == 2) {
      layers.then("Gemm", {bench.constant({columns, depth}, -bound, bound), bench.constant({columns})},
                  {{"transB", 1}, {"alpha", 0.5F}});
    }
    layers.maybe_add_residual();
    layers.maybe_activate();
    CHECK(layers.check() == "tiled:product");
  }
}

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

TEST_CASE("attention keeps the smallest share of an infinite value") {
  Bench bench(each_tuning());
  Layers layers{bench, bench.constant({1, 1, 1, 1}, 1, 1)};
  const Operand keys = bench.variable({1, 1, 2, 1});
  const Operand values = bench.variable({1, 1, 2, 1});
  std::ranges::copy(std::array{0.0F, -80.0F}, bench.values(keys).begin());
  std::ranges::copy(std::array{1.0F, INFINITY}, bench.values(values).begin());
  layers.then("DotProductAttention", {keys, values});
  CHECK(bench.run(layers.group, bench.choose(layers.group), false) == std::vector{INFINITY});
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

TEST_CASE("each activation keeps NaN and infinity on each instruction set") {
  Bench bench(each_tuning());
  for (int trial = 0; trial < 40; ++trial) {
    Layers layers{bench, bench.variable({1, 16, 9, 9})};
    std::ranges::copy(std::array{NAN, -NAN, INFINITY, -INFINITY}, bench.values(layers.last).begin() + 38);
    trial % 2 == 0 ? layers.convolve(19, {1, 1}) : layers.convolve(16, {3, 1}, {}, 16);
    layers.maybe_activate();
    CHECK(layers.check().starts_with("tiled:"));
  }
}

TEST_CASE("compact weights leave Winograd out") {
  const auto kernel = [](const Options& options) {
    Bench bench(host_device, options);
    return bench.choose({bench.call("Conv", {bench.variable({1, 64, 56, 56}), bench.constant({64, 64, 3, 3})})}).name;
  };
  CHECK(kernel({.threads = 1}) == "tiled:winograd4");
  CHECK(kernel({.threads = 1, .compact_weights = true}) == "onednn:conv");
  CHECK(kernel({.threads = 1, .fuse = false}) == "onednn:conv");
}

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

TEST_CASE("a wide convolution of a small rectified image is a product of its windows") {
  const cpu::Tuning tuning = each_tuning();
  Bench bench(tuning);
  Layers layers{bench, bench.variable({1, 40, 4, 5})};
  layers.last.is_rectified = true;
  layers.convolve(8 * tuning.routines->lanes, {1, 3}, {{"pads", Ints{0, 1, 0, 1}}});
  CHECK(layers.check() == "tiled:gathered");
}

TEST_CASE("strided convolutions with gathered windows") {
  const cpu::Tuning tuning = each_tuning();
  Bench bench(tuning);
  for (int trial = 0; trial < 4; ++trial) {
    const std::int64_t side = trial == 0 ? 15 : 6;
    const std::int64_t filters = 4 * tuning.routines->panel + bench.draw(0, 7);
    Layers layers{bench, bench.variable({trial % 2 + 1, trial == 0 ? 113 : bench.draw(32, 37), side, side + 1})};
    layers.convolve(
        filters, {trial % 3 == 1 ? 1 : 3, 3 - trial % 3},
        {{"strides", Ints{2, 2 - trial / 3}}, {"pads", layers.pads(2)}, {"dilations", Ints{1, trial / 2 + 1}}});
    layers.maybe_add_residual();
    layers.maybe_activate();
    CHECK(layers.check() == "tiled:gathered");
  }
}

TEST_CASE("readers of a Concat take its parts where they lie") {
  Bench bench(each_tuning());
  const auto join = [&](const Ints& channels, std::int64_t axis = 1) {
    std::vector<Operand> parts;
    for (const std::int64_t count : channels) {
      parts.push_back(bench.variable({2, count, 9, 11}));
      parts.back().layout.strides = channels_last(parts.back().shape());
    }
    Layers layers{bench, parts.back()};
    layers.then("Concat", parts, {{"axis", axis}});
    return layers;
  };
  const auto kernel_of = [&](Layers& layers) {
    CHECK(bench.device->target().fuses(layers.group));
    return layers.check();
  };

  Layers product = join({3, 530, 17});
  product.convolve(21, {1, 1});
  product.maybe_add_residual();
  CHECK(kernel_of(product) == "tiled:product");

  for (const float no_data : {0.0F, NAN}) {
    Layers winograd = join({16, 37});
    bench.values(winograd.group[0].inputs[1])[50] = no_data;
    winograd.convolve(35, {3, 3}, {{"pads", Ints(4, 1)}});
    CHECK(kernel_of(winograd).starts_with("tiled:winograd"));
  }

  Layers rows = join({5, 19}, -3);
  rows.then("MaxPool", {}, {{"kernel_shape", Ints{3, 2}}, {"pads", Ints{1, 0, 1, 1}}});
  CHECK(kernel_of(rows) == "tiled:rows");
  rows.convolve(18, {1, 1});
  CHECK(rows.check() == "tiled:rows");

  Layers affine = join({16, 37});
  const Shape each = {affine.last.shape()[1]};
  affine.then("BatchNormalization",
              {bench.constant(each), bench.constant(each), bench.constant(each), bench.constant(each, 0.5, 2)});
  CHECK(kernel_of(affine) == "tiled:affine");
  affine.then("LeakyRelu");
  CHECK(kernel_of(affine) == "tiled:affine");

  for (Layers other : {join({16, 16}, 2), join(Ints(cpu::simd::most_strips, 2))}) {
    other.convolve(16, {1, 1});
    CHECK_FALSE(bench.device->target().fuses(other.group));
  }
}

TEST_CASE("a pointwise convolution applies the gate or the batch normalisation before it") {
  Bench bench(each_tuning());
  for (int trial = 0; trial < 8; ++trial) {
    const Shape shape =
        trial < 2 ? Shape{1, 300, 15, 16} : Shape{trial % 3 + 1, bench.draw(16, 40), bench.draw(2, 9), 7};
    Layers layers{bench, bench.variable(shape)};
    if (trial % 2 == 0) {
      Operand other = bench.variable({shape[0], shape[1], 1, 1});
      if (trial % 4 == 0) std::swap(layers.last, other);
      layers.then("Mul", {other});
    } else {
      if (trial > 3) layers.then("Concat", {bench.variable(shape)}, {{"axis", 1}});
      const Shape each = {layers.last.shape()[1]};
      layers.then("BatchNormalization",
                  {bench.constant(each), bench.constant(each), bench.constant(each), bench.constant(each, 0.5, 2)});
      layers.maybe_activate();
    }
    layers.convolve(bench.draw(16, 150), {1, 1});
    layers.maybe_add_residual();
    CHECK(bench.device->target().fuses(layers.group));
    CHECK(layers.check() == "tiled:product");
  }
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

TEST_CASE("own max pools keep NaN and minus infinity") {
  Bench bench(each_tuning());
  Layers layers{bench, bench.variable({1, 19, 6, 6})};
  std::ranges::fill(bench.values(layers.last), -INFINITY);
  for (const int at : {0, 40, 18 * 36 + 14}) bench.values(layers.last)[at] = NAN;
  layers.then("MaxPool", {}, {{"kernel_shape", Ints{3, 3}}, {"pads", Ints{1, 1, 1, 1}}});
  CHECK(layers.check() == "tiled:rows");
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

TEST_CASE("own attention, with each shape of mask and operands as transposition leaves them") {
  Bench bench(each_tuning());
  for (int trial = 0; trial < 8; ++trial) {
    const std::int64_t queries = bench.draw(1, 53);
    const std::int64_t keys = trial == 0 ? 531 : bench.draw(2, 41);
    const std::int64_t depth = bench.draw(1, 21);
    Operand q = bench.variable({2, 3, queries, depth});
    Operand k = bench.variable({2, 3, keys, depth});
    const Operand v = bench.variable({2, 3, keys, bench.draw(1, 37)});
    const std::vector<Shape> masks = {{keys}, {2, 1, 1, keys}, {3, queries, keys}};
    const Operand mask = trial % 4 < 3 ? bench.variable(masks[trial % 4], -9, 0) : Operand();

    const Operand turned = bench.variable({2, 3, depth, keys});
    copy_strided(k.type, reinterpret_cast<std::byte*>(bench.values(k).data()), k.layout.strides,
                 reinterpret_cast<std::byte*>(bench.values(turned).data()), {3 * depth * keys, depth * keys, 1, keys});
    Layers plain{bench, q};
    plain.then("MatMul", {turned});
    plain.then("Mul", {bench.constant({}, 0.75, 0.75)});
    if (mask) plain.then("Add", {mask});
    plain.then("Softmax");
    plain.then("MatMul", {v});

    if (trial % 2 == 0) q.layout.strides = {queries * 3 * depth, depth, 3 * depth, 1};
    if (trial % 3 == 0) k.layout.strides = {3 * depth * keys, depth * keys, 1, keys};
    const Group fused{bench.call("DotProductAttention", {q, k, v, mask}, {{"scale", 0.75F}})};
    const KernelChoice choice = bench.choose(fused);
    CHECK(choice.name == "tiled:attention");
    require_close(bench.run(fused, choice), bench.run_plainly(plain.group));
  }
}

TEST_CASE("attention in ranges, across tiles and threads, with NaN that only later queries may see") {
  Bench bench(each_tuning());
  for (const auto& [queries, keys, window] :
       std::vector<std::array<std::int64_t, 3>>{{1, 300, 0}, {3, 150, 70}, {75, 140, 0}, {9, 200, 131}}) {
    const std::int64_t depth = bench.draw(1, 21);
    const Operand v = bench.variable({1, 2, keys, bench.draw(1, 70)});
    const Operand mask = window > 0 ? bench.variable({queries, keys}, -9, 0) : Operand();
    const Group group{bench.call(
        "RangedAttention",
        {bench.variable({1, 2 * bench.draw(1, 5), queries, depth}), bench.variable({1, 2, keys, depth}), v, mask},
        {{"window", window}})};
    const KernelChoice choice = bench.choose(group);
    CHECK(choice.name == "tiled:attention");
    const std::vector<float> clean = bench.run(group, choice);
    require_close(clean, bench.run_plainly(group));
    bench.values(v).back() = NAN;
    CHECK(std::ranges::count_if(bench.run(group, choice), [](float y) { return std::isnan(y); }) ==
          group[0].outputs[0].shape()[1] / 2);
  }
}

}  // namespace
}  // namespace tandem::test
