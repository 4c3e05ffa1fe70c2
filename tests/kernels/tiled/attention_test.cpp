// Attention, against its definition.

#include "tests/kernels/tiled/layers.h"

namespace tandem::test {
namespace {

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
