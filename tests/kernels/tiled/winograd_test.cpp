// Winograd's convolutions against the direct sum.

#include <map>

#include "tests/kernels/tiled/layers.h"

namespace tandem::test {
namespace {

TEST_CASE("Winograd convolutions, with partial tiles and unequal padding") {
  const cpu::Tuning tuning = each_tuning();
  INFO(tuning.routines->instruction_set);
  Bench bench(tuning);
  std::map<std::string, int> kernels;
  for (int trial = 0; trial < 20; ++trial) {
    const auto size = [&] { return trial % 2 == 0 ? bench.draw(3, 6) : bench.draw(13, 19); };
    Layers layers{bench, bench.variable({trial % 4 / 3 + 1, bench.draw(16, 27), size(), size()})};
    const Ints pads = layers.pads(2);  // Drawn apart, since the order of arguments differs between processors.
    layers.convolve(trial % 3 == 0 ? 32 : bench.draw(17, 49), {3, 3}, {{"pads", pads}});
    layers.maybe_add_residual();
    layers.maybe_activate();
    ++kernels[layers.check()];
  }
  CHECK(kernels["tiled:winograd2"] > 0);
  CHECK(kernels["tiled:winograd4"] > 0);
}

// Each output is judged by the size of its own window's values, which is all that the direct sum's rounding depends on.
// Returns the name of the kernel.
std::string require_right_for_each_window(Layers& layers) {
  Bench& bench = layers.bench;
  const KernelChoice choice = bench.choose(layers.group);
  const std::vector<float> actual = bench.run(layers.group, choice, true);
  const std::vector<double> expected = bench.run_plainly(layers.group);
  const Operand& input = layers.group[0].inputs[0];
  const std::int64_t side = input.shape()[2];
  std::vector<double> scale(side * side, 1);
  for (std::int64_t i = 0; i < input.type.count(); ++i) {
    for (std::int64_t tap = 0; tap < 9; ++tap) {
      const std::int64_t y = std::clamp<std::int64_t>(i / side % side + tap / 3 - 1, 0, side - 1);
      const std::int64_t x = std::clamp<std::int64_t>(i % side + tap % 3 - 1, 0, side - 1);
      scale[y * side + x] = std::fmax(scale[y * side + x], std::abs(bench.values(input)[i]));
    }
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))) continue;
    if (std::isfinite(expected[i]) && std::abs(actual[i] - expected[i]) < 1e-3 * scale[i % scale.size()]) continue;
    FAIL("element " << i << " is " << actual[i] << ", not " << expected[i]);
  }
  return choice.name;
}

TEST_CASE("no-data pixels and masked regions disturb only the outputs of Winograd whose windows hold them") {
  Bench bench(each_tuning());
  for (const float no_data : {300.0F, -9999.0F, 1e20F, -1e38F, INFINITY, NAN}) {
    std::map<std::string, int> kernels;
    for (const std::int64_t side : {4, 5, 6, 10, 14, 23}) {
      CAPTURE(no_data, side);
      Layers layers{bench, bench.variable({1, 19, side, side})};
      const std::span<float> values = bench.values(layers.last);
      values[bench.draw(0, std::ssize(values) - 1)] = no_data;
      const std::int64_t masked = bench.draw(0, 2) * side / 4;
      for (std::int64_t i = 0; i < std::ssize(values); ++i) {
        if (i / side % side < masked && i % side <= masked) values[i] = no_data;
      }
      layers.then("Conv", {bench.constant({61, 19, 3, 3}, -0.05F, 0.05F), bench.constant({61})},
                  {{"pads", Ints(4, 1)}});
      layers.maybe_add_residual();
      layers.maybe_activate();
      ++kernels[require_right_for_each_window(layers)];
    }
    CHECK(kernels["tiled:winograd2"] > 0);
    CHECK(kernels["tiled:winograd4"] > 0);
  }
}

TEST_CASE("Winograd treats weights that are zero or infinite as the direct sum does") {
  Bench bench(each_tuning());
  for (const float special : {0.0F, INFINITY}) {
    Layers layers{bench, bench.variable({1, 16, 22, 22})};
    if (special == 0) bench.values(layers.last)[6 * 22 + 6] = INFINITY;
    const Operand weights = bench.constant({16, 16, 3, 3}, -0.1F, 0.1F);
    for (std::int64_t tap = 0; tap < 9; ++tap) bench.values(weights)[tap * 16 * 9 + tap] = special;
    layers.then("Conv", {weights});
    CHECK(layers.check().starts_with("tiled:winograd"));
  }
}

TEST_CASE("extreme pixels do not leak through Winograd's taps of zero") {
  Bench bench(each_tuning());
  constexpr std::int64_t side = 22;
  const std::int64_t holes = GENERATE(1, 8);
  for (const std::int64_t groups : {1, 2}) {
    Layers layers{bench, bench.variable({1, 32, side, side})};
    // They fill the middle of a tile, so that each window holds one.
    for (std::int64_t i = 0; i < 4; ++i) bench.values(layers.last)[(5 + i / 2) * side + 5 + i % 2] = 1e12F;
    const Operand weights = bench.constant({32, 32 / groups, 3, 3}, -0.1F, 0.1F);
    std::ranges::fill(bench.values(weights).first(holes), 0);
    layers.then("Conv", {weights}, {{"group", groups}, {"pads", Ints(4, 1)}});
    layers.then("Clip", {bench.constant({}, -9, -9), bench.constant({}, 9, 9)});
    CHECK(layers.check() == "tiled:winograd4");
  }
}

TEST_CASE("neither a channel with large values and tiny weights, nor one large weight, hides a pixel from Winograd") {
  struct Case {
    Shape input;
    Shape weights;
    Attributes attrs;
    std::string kernel;
  };
  Bench bench(each_tuning());
  const bool scales_channel = GENERATE(true, false);
  for (const Case& each : std::vector<Case>{{{1, 16, 22, 22}, {16, 16, 3, 3}, {}, "tiled:winograd4"},
                                            {{1, 32, 22, 22}, {32, 16, 3, 3}, {{"group", 2}}, "tiled:winograd4"},
                                            {{1, 32, 40}, {32, 32, 3}, {}, "tiled:winograd1d"},
                                            {{1, 3, 16, 60}, {16, 3, 7, 7}, {{"strides", Ints{2, 2}}}, "tiled:rows"}}) {
    CAPTURE(each.input, scales_channel);
    Layers layers{bench, bench.variable(each.input)};
    const std::int64_t area = layers.last.type.count() / each.input[1];
    for (float& x : bench.values(layers.last).first(area)) x = (x + 3) * (scales_channel ? 1e9F : 1);
    bench.values(layers.last)[area + area / 3 + 1] = 1e9F;
    const Operand weights = bench.constant(each.weights, -0.1F, 0.1F);
    const std::int64_t per_filter = weights.type.count() / each.weights[0];
    for (std::int64_t i = 0; scales_channel && i < weights.type.count(); ++i) {
      if (i % per_filter < per_filter / each.weights[1]) bench.values(weights)[i] *= 1e-9F;
    }
    if (!scales_channel) bench.values(weights)[0] = 1e9F;
    layers.then("Conv", {weights}, each.attrs);
    layers.then("Clip", {bench.constant({}, -9, -9), bench.constant({}, 9, 9)});
    CHECK(layers.check() == each.kernel);
  }
}

TEST_CASE("grouped Winograd convolutions keep the groups apart") {
  const cpu::Tuning tuning = each_tuning();
  INFO(tuning.routines->instruction_set);
  Bench bench(tuning);
  for (const auto& [groups, depth, filters, side] :
       std::vector<std::array<std::int64_t, 4>>{{7, 16, 16, 20}, {3, 17, 48, 15}, {2, 32, 32, 14}}) {
    for (const float no_data : {0.0F, NAN}) {
      CAPTURE(groups, depth, filters, no_data);
      Layers layers{bench, bench.variable({1, groups * depth, side, side})};
      bench.values(layers.last)[(depth + 1) * side * side + 3 * side + 2] = no_data;
      layers.convolve(groups * filters, {3, 3}, {{"pads", Ints{1, 1, bench.draw(1, 2), 1}}}, groups);
      layers.maybe_add_residual();
      layers.maybe_activate();
      CHECK(layers.check().starts_with("tiled:winograd"));
    }
  }
}

TEST_CASE("large values in one group do not hide a no-data pixel in another from Winograd") {
  Bench bench(each_tuning());
  constexpr std::int64_t side = 20;
  for (const std::int64_t depth : {16, 32}) {
    Layers layers{bench, bench.variable({1, 64, side, side})};
    std::ranges::fill(bench.values(layers.last).first(side * side), 1e15F);
    bench.values(layers.last)[(depth * side + 9) * side + 9] = 1e15F;
    layers.then("Conv", {bench.constant({64, depth, 3, 3})}, {{"group", 64 / depth}, {"pads", Ints(4, 1)}});
    layers.then("Clip", {bench.constant({}, -9, -9), bench.constant({}, 9, 9)});
    CHECK(layers.check().starts_with("tiled:winograd"));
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

}  // namespace
}  // namespace tandem::test
