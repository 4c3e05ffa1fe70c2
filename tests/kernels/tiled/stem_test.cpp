// First layers with large strided windows, which take Winograd's method down the image.

#include "tests/kernels/tiled/layers.h"

namespace tandem::test {
namespace {

bool takes_winograd(const KernelChoice& choice) {
  return std::ranges::any_of(choice.operands, [](const auto& operand) {
    const auto* packed = std::get_if<Packed>(&operand);
    return packed != nullptr && packed->form.find("Winograd") != std::string::npos;
  });
}

TEST_CASE("strided stems, with partial tiles, alone and before a pool") {
  Bench bench(each_tuning());
  for (const auto& [kernel, stride, channels] : std::vector<std::array<std::int64_t, 3>>{
           {7, 2, 3}, {7, 2, 2}, {5, 2, 3}, {6, 2, 4}, {8, 2, 3}, {7, 3, 3}, {11, 4, 1}, {13, 4, 1}}) {
    CAPTURE(kernel, stride);
    Layers layers{bench, bench.variable({bench.draw(1, 2), channels, kernel + bench.draw(3 * stride, 11 * stride),
                                         kernel + bench.draw(24, 40) * stride})};
    const Ints pads = layers.pads(4);
    layers.convolve(bench.draw(16, 21), {kernel, kernel}, {{"strides", Ints{stride, stride}}, {"pads", pads}});
    layers.maybe_activate();
    if (channels == 3)
      layers.then("MaxPool", {}, {{"kernel_shape", Ints{3, 3}}, {"strides", Ints{2, 2}}, {"pads", Ints(4, 1)}});
    CHECK(takes_winograd(bench.choose(layers.group)) == (kernel < 13));
    CHECK(layers.check() == "tiled:rows");
  }
}

TEST_CASE("in a stem, an extreme pixel or weight disturbs only the outputs that depend on it") {
  Bench bench(each_tuning());
  constexpr std::int64_t width = 60;
  for (const float extreme : {1e12F, -1e30F, INFINITY, NAN}) {
    for (std::int64_t y = -1; y < 8; ++y) {
      CAPTURE(extreme, y);
      Layers layers{bench, bench.variable({1, 3, 16, width})};
      const Operand weights = bench.constant({16, 3, 7, 7}, -0.1F, 0.1F);
      std::ranges::fill(bench.values(weights).first(49), 0);  // One filter does not see the first channel.
      if (y < 0 && std::isfinite(extreme)) continue;
      (y < 0 ? bench.values(weights)[147 + 24] : bench.values(layers.last)[(4 + y) * width + 7 * y]) = extreme;
      layers.then("Conv", {weights}, {{"strides", Ints{2, 2}}, {"pads", Ints(4, 3)}});
      layers.then("Tanh");
      REQUIRE(takes_winograd(bench.choose(layers.group)));
      CHECK(layers.check() == "tiled:rows");
    }
  }
}

TEST_CASE("in a stem, extreme rows do not leak through weights of 0") {
  Bench bench(each_tuning());
  constexpr std::int64_t width = 60;
  Layers layers{bench, bench.variable({1, 3, 16, width})};
  for (const std::int64_t y : {2, 4}) std::ranges::fill(bench.values(layers.last).subspan(y * width, width), 1e8F);
  const Operand weights = bench.constant({16, 3, 7, 7}, 0, 0);
  bench.values(weights)[24] = 1;
  layers.then("Conv", {weights}, {{"strides", Ints{2, 2}}, {"pads", Ints(4, 3)}});
  layers.then("Tanh");
  CHECK(layers.check() == "tiled:rows");
}

}  // namespace
}  // namespace tandem::test
