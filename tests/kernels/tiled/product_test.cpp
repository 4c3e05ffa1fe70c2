// Products, and the convolutions that run as products.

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

TEST_CASE("a fused tanh keeps its precision near zero") {
  Bench bench(each_tuning());
  Layers layers{bench, bench.variable({100, 1})};
  const std::span<float> xs = bench.values(layers.last);
  for (std::size_t i = 0; i < xs.size(); ++i) xs[i] = 30 * std::pow(-0.8F, static_cast<float>(i));
  layers.then("MatMul", {bench.constant({1, 80}, 1, 1)});
  layers.then("Tanh");
  const KernelChoice choice = bench.choose(layers.group);
  REQUIRE(choice.name == "tiled:product");
  const std::vector<float> actual = bench.run(layers.group, choice);
  double worst = 0;
  for (std::size_t i = 0; i < actual.size(); ++i)
    worst = std::max(worst, std::abs(actual[i] / std::tanh(double{xs[i / 80]}) - 1));
  CHECK(worst < 1e-6);
}

TEST_CASE("some of an image's channels are read where they lie") {
  Bench bench(each_tuning());
  const auto slice = [&](const Shape& shape) {
    Operand operand = bench.variable(shape);
    Shape whole = shape;
    whole[1] += bench.draw(1, 20);
    operand.layout.strides = channels_last(whole);
    return operand;
  };
  const auto kernel_of = [&](Layers& layers) {
    const KernelChoice choice = bench.choose(layers.group);
    CHECK(std::get<Read>(choice.operands[0]).strides == layers.group[0].inputs[0].layout.strides);
    return layers.check();
  };

  for (const std::int64_t side : {1, 3}) {
    Layers conv{bench, slice({2, 19, 14, 13})};
    conv.convolve(21, {side, side});
    CHECK(kernel_of(conv) == (side == 1 ? "tiled:product" : "tiled:winograd4"));
  }

  Layers gated{bench, slice({2, 19, 5, 1})};
  gated.then("Mul", {bench.variable({2, 19, 1, 1})});
  gated.convolve(21, {1, 1});
  CHECK(kernel_of(gated) == "tiled:product");

  Layers pool{bench, slice({2, 19, 5, 6})};
  pool.then("Concat", {slice({2, 3, 5, 6})}, {{"axis", 1}});
  pool.then("MaxPool", {}, {{"kernel_shape", Ints{2, 2}}});
  CHECK(kernel_of(pool) == "tiled:rows");

  std::vector<Operand> others;
  while (others.size() + 1 < cpu::simd::most_interleaved) {
    const Shape shape{2, 29, 1, 3, 5};
    others.push_back(slice(shape));
    Layers stack{bench, slice(shape)};
    stack.then("Concat", others, {{"axis", -3}});
    CHECK(kernel_of(stack) == "tiled:interleave");
  }
}

}  // namespace
}  // namespace tandem::test
