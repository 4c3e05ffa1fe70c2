// The CPU's tuned kernels against plain loops in double.

#include <catch2/generators/catch_generators.hpp>
#include <limits>
#include <numeric>
#include <set>

#include "base/threads/cores.h"
#include "base/threads/thread_pool.h"
#include "tests/kernels/bench.h"

namespace tandem::test {
namespace {

using Doubles = std::vector<double>;

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float quiet_nan = std::numeric_limits<float>::quiet_NaN();

const cpu::Tuning without_own_kernels{.threads = 2, .routines = nullptr};

// A group, and what it should give.
struct Chain {
  Bench& bench;
  Group group;
  Doubles expected;

  Operand last() const { return group.back().outputs[0]; }

  // `rule` gets each value, its index and its channel.
  template <class Rule>
  void then(std::string_view op, std::vector<Operand> inputs, const Attributes& attrs, const Rule& rule) {
    const Shape shape = last().shape();
    const std::int64_t run = row_major(shape)[channel_axis()];
    const std::int64_t channels = shape[channel_axis()];
    group.push_back(bench.call(op, std::move(inputs), attrs));
    REQUIRE(bench.device->target().fuses(group));
    for (std::int64_t i = 0; i < std::ssize(expected); ++i) expected[i] = rule(expected[i], i, i / run % channels);
  }

  int channel_axis() const { return group[0].is("Conv") ? 1 : last().rank() - 1; }

  void add_folds() {
    Shape shape(last().rank() - channel_axis(), 1);
    shape[0] = last().shape()[channel_axis()];
    if (channel_axis() == 1 && bench.draw(0, 1) == 1) {
      const std::vector inputs = {last(), bench.constant({shape[0]}), bench.constant({shape[0]}),
                                  bench.constant({shape[0]}), bench.constant({shape[0]}, 0.5, 2)};
      then("BatchNormalization", inputs, {{"epsilon", 0.25F}}, [&](double x, auto, auto c) {
        const auto at = [&](int slot) -> double { return bench.values(inputs[slot])[c]; };
        return (x - at(3)) / std::sqrt(at(4) + 0.25) * at(1) + at(2);
      });
    }
    if (bench.draw(0, 1) == 1) {
      const Operand scale = bench.constant(shape);
      then("Mul", {scale, last()}, {}, [&](double x, auto, auto c) { return x * bench.values(scale)[c]; });
    }
    if (bench.draw(0, 1) == 1) {
      const Operand shift = bench.constant({});
      then("Add", {last(), shift}, {}, [&](double x, auto, auto) { return x + bench.values(shift)[0]; });
    }
  }

  void add_residual() {
    const Operand addend = bench.variable(last().shape());
    then("Add", {addend, last()}, {}, [&](double x, auto i, auto) { return x + bench.values(addend)[i]; });
  }

  // Or none.
  void add_activation() {
    const auto apply = [&](std::string_view op, const Attributes& attrs, double (*rule)(double),
                           std::vector<Operand> rest = {}) {
      rest.insert(rest.begin(), last());
      then(op, rest, attrs, [rule](double x, auto, auto) { return rule(x); });
    };
    const std::int64_t pick = bench.draw(0, 9);
    const Operand low = bench.constant({}, -0.5, -0.5);
    const Operand high = bench.constant({}, 2, 2);
    if (pick == 0) apply("Relu", {}, [](double x) { return std::max(x, 0.0); });
    if (pick == 1) apply("LeakyRelu", {{"alpha", 1.5F}}, [](double x) { return x < 0 ? 1.5 * x : x; });
    if (pick == 2) apply("Clip", {}, [](double x) { return std::clamp(x, -0.5, 2.0); }, {low, high});
    if (pick == 3) apply("Clip", {}, [](double x) { return std::min(x, 2.0); }, {{}, high});
    if (pick == 4) apply("Sigmoid", {}, [](double x) { return 1 / (1 + std::exp(-x)); });
    if (pick == 5) apply("Tanh", {}, [](double x) { return std::tanh(x); });
    if (pick == 6) apply("HardSigmoid", {}, [](double x) { return std::clamp(0.2 * x + 0.5, 0.0, 1.0); });
    if (pick == 7) apply("HardSwish", {}, [](double x) { return x * std::clamp(x / 6 + 0.5, 0.0, 1.0); });
  }

  // False if the group is left to other kernels than `name`, as it may be when tiny or unusual.
  bool check(std::string_view name) const {
    const Support support = bench.device->target().choose(group);
    const auto* choice = std::get_if<KernelChoice>(&support);
    if (choice == nullptr || choice->name != name) return false;
    std::string calls;
    for (const Call& call : group) calls += call.op->name + " ";
    CAPTURE(calls);
    for (const bool in_place : {false, true}) require_close(bench.run(group, *choice, in_place), expected);
    return true;
  }
};

Shape index_of(std::int64_t flat, const Shape& shape) {
  Shape index(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0; flat /= shape[axis]) index[axis] = flat % shape[axis];
  return index;
}

// A random window over a random image.
struct Sliding {
  Sliding(Bench& bench, std::int64_t rank) {
    for (std::int64_t axis = 0; axis < rank; ++axis) {
      kernel.push_back(bench.draw(1, 3));
      strides.push_back(bench.draw(1, 3));
      dilations.push_back(bench.draw(1, 4) == 1 ? 2 : 1);
      sizes.push_back(bench.draw(5, rank == 1 ? 70 : rank == 2 ? 11 : 5));
      for (int side = 0; side < 2; ++side) pads.push_back(bench.draw(0, 4) * bench.draw(0, 2) / 3);
    }
    const std::int64_t count = TensorType{.shape = kernel}.count();
    for (std::int64_t tap = 0; tap < count; ++tap) taps.push_back(index_of(tap, kernel));
  }

  Attributes attrs() const {
    return {{"kernel_shape", kernel}, {"strides", strides}, {"dilations", dilations}, {"pads", pads}};
  }

  static constexpr std::int64_t padding = -1;
  static constexpr std::int64_t overhang = -2;

  // Where each tap of the output at `index` lies in one channel of the image.
  Ints places(const Shape& index) const {
    Ints all;
    for (const Shape& tap : taps) {
      std::int64_t place = 0;
      for (std::size_t axis = 0; axis < tap.size(); ++axis) {
        const std::int64_t at = index[axis + 2] * strides[axis] + tap[axis] * dilations[axis] - pads[axis];
        if (at >= sizes[axis] + pads[axis + tap.size()]) place = overhang;
        if (place >= 0) place = at < 0 || at >= sizes[axis] ? padding : place * sizes[axis] + at;
      }
      all.push_back(place);
    }
    return all;
  }

  Ints kernel, strides, dilations, pads, sizes;
  std::vector<Shape> taps;
};

Shape with_leading(std::int64_t first, std::int64_t second, Shape rest) {
  rest.insert(rest.begin(), {first, second});
  return rest;
}

Doubles convolve(const Bench& bench, const Call& conv, const Sliding& slide) {
  const float* x = bench.values(conv.inputs[0]).data();
  const float* w = bench.values(conv.inputs[1]).data();
  const Strides strides = row_major(conv.inputs[0].shape());
  const std::int64_t depth = conv.inputs[1].shape()[1];
  const std::int64_t per_group = conv.inputs[1].shape()[0] / conv.attrs.integer("group");
  Doubles result(conv.outputs[0].type.count());
  for (std::int64_t i = 0; i < std::ssize(result); ++i) {
    const Shape index = index_of(i, conv.outputs[0].shape());
    const Ints places = slide.places(index);
    const float* weight = w + index[1] * depth * std::ssize(places);
    double sum = conv.has_input(2) ? bench.values(conv.inputs[2])[index[1]] : 0;
    for (std::int64_t c = 0; c < depth; ++c) {
      const float* image = x + index[0] * strides[0] + (index[1] / per_group * depth + c) * strides[1];
      for (const std::int64_t place : places) sum += double{*weight++} * (place < 0 ? 0 : image[place]);
    }
    result[i] = sum;
  }
  return result;
}

TEST_CASE("convolutions with each fusion") {
  Bench bench(without_own_kernels);
  int tuned = 0;
  for (int trial = 0; trial < 200; ++trial) {
    const Sliding slide(bench, trial % 5 == 0 ? 1 : trial % 5 == 1 ? 3 : 2);
    const bool depthwise = trial % 4 == 0;
    const std::int64_t groups = depthwise ? bench.draw(8, 37) : trial % 4 == 1 ? bench.draw(2, 3) : 1;
    const std::int64_t depth = depthwise ? 1 : bench.draw(1, 19);
    const std::int64_t filters = groups * (depthwise ? bench.draw(2, 4) / 2 : bench.draw(3, 21));
    const Shape shape = with_leading(filters, depth, slide.kernel);
    const bool constant = bench.draw(0, 3) > 0;
    std::vector inputs = {bench.variable(with_leading(bench.draw(1, 2), groups * depth, slide.sizes)),
                          constant ? bench.constant(shape) : bench.variable(shape)};
    if (bench.draw(0, 2) > 0) inputs.push_back(constant ? bench.constant({filters}) : bench.variable({filters}));
    Attributes attrs = slide.attrs();
    attrs.set("group", groups);
    const Call conv = bench.call("Conv", inputs, attrs);
    if (!bench.device->target().fuses({conv})) continue;

    CAPTURE(trial, inputs[0].shape(), shape, slide.pads, slide.strides, slide.dilations);
    Chain chain{bench, {conv}, convolve(bench, conv, slide)};
    if (constant) chain.add_folds();
    if (bench.draw(0, 1) == 1) chain.add_residual();
    chain.add_activation();
    tuned += static_cast<int>(chain.check("onednn:conv"));
  }
  CHECK(tuned >= 100);
}

// Leaves it, permutes its axes, leaves gaps or runs an axis backwards.
void scramble(Bench& bench, Operand& operand) {
  const std::int64_t how = bench.draw(0, 5);
  if (operand.constant || how == 0) return;
  Ints order(operand.rank());
  std::iota(order.rbegin(), order.rend(), 0);
  if (how <= 3) std::swap(order[bench.draw(0, operand.rank() - 1)], order[bench.draw(0, operand.rank() - 1)]);
  std::int64_t stride = 1;
  for (const std::int64_t axis : order) {
    operand.layout.strides[axis] = stride;
    stride *= operand.shape()[axis] + (how == 3 || how == 4 ? bench.draw(0, 3) : 0);
  }
  if (how == 5) operand.layout.strides[0] *= -1;
}

std::int64_t dot(const Shape& index, const Strides& strides) {
  return std::inner_product(index.begin(), index.end(), strides.begin(), std::int64_t{0});
}

TEST_CASE("MatMul with broadcast batches, any strides and each fusion") {
  Bench bench(without_own_kernels);
  int tuned = 0;
  for (int trial = 0; trial < 300; ++trial) {
    const auto size = [&] { return bench.draw(0, 5) == 0 ? 1 : bench.draw(7, 35); };
    const Shape full = {2, 3, size(), size(), bench.draw(9, 40)};  // Batch, batch, m, n, k.
    std::array<Shape, 2> shapes = {Shape{full[2], full[4]}, Shape{full[4], full[3]}};
    for (Shape& shape : shapes) {
      for (std::int64_t axis = 1, last = bench.draw(0, 2); axis >= last; --axis) {
        shape.insert(shape.begin(), bench.draw(0, 3) == 0 ? 1 : full[axis]);
      }
    }
    Operand a = bench.variable(shapes[0]);
    Operand b = bench.draw(0, 1) == 0 ? bench.constant(shapes[1]) : bench.variable(shapes[1]);
    scramble(bench, a);
    scramble(bench, b);
    const Call call = bench.call("MatMul", {a, b});
    if (!bench.device->target().fuses({call})) continue;

    const Shape& output = call.outputs[0].shape();
    Strides left = broadcast_strides(a.shape(), row_major(a.shape()), output);
    Strides right = broadcast_strides(b.shape(), row_major(b.shape()), output);
    left.back() = right[right.size() - 2] = 0;
    Doubles expected(call.outputs[0].type.count());
    for (std::int64_t i = 0; i < std::ssize(expected); ++i) {
      const float* row = &bench.values(a)[dot(index_of(i, output), left)];
      const float* column = &bench.values(b)[dot(index_of(i, output), right)];
      for (std::int64_t k = 0; k < full[4]; ++k) expected[i] += double{row[k]} * column[k * full[3]];
    }
    CAPTURE(trial, a.shape(), a.layout.strides, b.shape(), b.layout.strides);
    Chain chain{bench, {call}, expected};
    if (b.constant && b.rank() == 2) chain.add_folds();
    if (bench.draw(0, 1) == 1) chain.add_residual();
    chain.add_activation();
    tuned += static_cast<int>(chain.check("onednn:matmul"));
  }
  CHECK(tuned >= 150);
}

TEST_CASE("Gemm with transposition, alpha, beta and each shape of C") {
  Bench bench(without_own_kernels);
  int tuned = 0;
  for (int trial = 0; trial < 200; ++trial) {
    const std::int64_t m = trial % 4 == 0 ? 1 : bench.draw(2, 20);
    const std::int64_t n = bench.draw(33, 70);
    const std::int64_t k = 67;
    const std::int64_t flip_a = bench.draw(0, 1);
    const std::int64_t flip_b = bench.draw(0, 1);
    const float alpha = bench.draw(0, 1) == 0 ? 1 : -0.5;
    const float beta = bench.draw(0, 1) == 0 ? 1 : 3;
    const auto either = [&](const Shape& s) { return bench.draw(0, 1) == 0 ? bench.constant(s) : bench.variable(s); };
    const Operand a = either(flip_a == 1 ? Shape{k, m} : Shape{m, k});
    const Operand b = either(flip_b == 1 ? Shape{n, k} : Shape{k, n});
    const Operand c = either(std::vector<Shape>{{}, {n}, {1, n}, {m, n}, {m, 1}}[trial % 5]);
    const Call call =
        bench.call("Gemm", {a, b, c}, {{"alpha", alpha}, {"beta", beta}, {"transA", flip_a}, {"transB", flip_b}});
    if (!bench.device->target().fuses({call})) continue;

    const Strides c_strides = broadcast_strides(c.shape(), row_major(c.shape()), {m, n});
    const float* x = bench.values(a).data();
    const float* y = bench.values(b).data();
    Doubles expected;
    for (std::int64_t i = 0; i < m; ++i) {
      for (std::int64_t j = 0; j < n; ++j) {
        double sum = 0;
        for (std::int64_t l = 0; l < k; ++l) {
          sum += double{x[flip_a == 1 ? l * m + i : i * k + l]} * y[flip_b == 1 ? j * k + l : l * n + j];
        }
        expected.push_back(alpha * sum + beta * bench.values(c)[dot({i, j}, c_strides)]);
      }
    }
    CAPTURE(trial, a.shape(), b.shape(), c.shape(), alpha, beta);
    Chain chain{bench, {call}, expected};
    chain.add_activation();
    tuned += static_cast<int>(chain.check("onednn:matmul"));
  }
  CHECK(tuned >= 80);
}

TEST_CASE("a vector operand of MatMul has no rows or no columns") {
  Bench bench(without_own_kernels);
  const Operand vector = bench.variable({50});
  const Operand matrix = bench.constant({50, 50});
  Doubles vector_first(50);
  Doubles vector_second(50);
  for (std::size_t i = 0; i < 2500; ++i) {
    vector_first[i % 50] += double{bench.values(matrix)[i]} * bench.values(vector)[i / 50];
    vector_second[i / 50] += double{bench.values(matrix)[i]} * bench.values(vector)[i % 50];
  }
  CHECK(Chain{bench, {bench.call("MatMul", {vector, matrix})}, vector_first}.check("onednn:matmul"));
  CHECK(Chain{bench, {bench.call("MatMul", {matrix, vector})}, vector_second}.check("onednn:matmul"));
}

TEST_CASE("a packed form names all that changes its bytes, and not the rows") {
  Bench bench(without_own_kernels);
  const Operand weights = bench.constant({64, 64});
  const Operand statistic = bench.constant({64}, 1, 2);
  const auto form = [&](std::int64_t rows, const Attributes& attrs, float epsilon) {
    const Call gemm = bench.call("Gemm", {bench.variable({rows, 64}), weights}, attrs);
    const Call norm = bench.call("BatchNormalization", {gemm.outputs[0], statistic, statistic, statistic, statistic},
                                 {{"epsilon", epsilon}});
    return std::get<Packed>(bench.choose({gemm, norm}).operands[1]).form;
  };
  CHECK(form(1, {}, 0) == form(300, {}, 0));
  const std::set forms = {form(8, {}, 0), form(8, {}, 1e-12F), form(8, {{"alpha", 2.0F}}, 0),
                          form(8, {{"transB", std::int64_t{1}}}, 0)};
  CHECK(forms.size() == 4);
}

TEST_CASE("what would change the answer is not fused") {
  Bench bench(without_own_kernels);
  const Operand x = bench.variable({1, 8, 8, 8});
  const Call conv = bench.call("Conv", {x, bench.constant({8, 8, 1, 1})});
  const Operand y = conv.outputs[0];
  const auto fuses = [&](const Group& group) { return bench.device->target().fuses(group); };
  CHECK(fuses({conv, bench.call("Mul", {y, bench.constant({8, 1, 1})})}));
  CHECK_FALSE(fuses({conv, bench.call("Mul", {y, bench.constant({8})})}));
  CHECK_FALSE(fuses({conv, bench.call("Mul", {y, bench.constant({}, infinity, infinity)})}));
  CHECK_FALSE(fuses({conv, bench.call("Add", {y, y})}));
  CHECK_FALSE(fuses({conv, bench.call("Add", {y, bench.variable({2, 8, 8, 8})})}));
  CHECK_FALSE(fuses({conv, bench.call("Clip", {y, bench.variable({})})}));
  const Call relu = bench.call("Relu", {y});
  CHECK_FALSE(fuses({conv, relu, bench.call("Add", {relu.outputs[0], x})}));
  const Call add = bench.call("Add", {y, x});
  CHECK_FALSE(fuses({conv, add, bench.call("Mul", {add.outputs[0], bench.constant({})})}));
  CHECK_FALSE(std::get<Read>(bench.choose({conv, add}).operands.back()).may_overwrite);
}

TEST_CASE("a product is whole on more threads than there are cores, and on fewer than it was planned for") {
  Bench bench(cpu::Tuning{.threads = usable_cores() + 2, .routines = nullptr});
  const Call call = bench.call("MatMul", {bench.variable({256, 64}, 1, 1), bench.variable({64, 256}, 2, 2)});
  const ThreadTeam others(GENERATE(1, 2, 64));
  CHECK(Chain{bench, {call}, Doubles(call.outputs[0].type.count(), 128)}.check("onednn:matmul"));
}

TEST_CASE("pools keep NaN and minus infinity, and count padding but not overhang") {
  Bench bench(without_own_kernels);
  int tuned = 0;
  for (int trial = 0; trial < 150; ++trial) {
    const Sliding slide(bench, 2);
    const Operand x = bench.variable(with_leading(2, trial % 10 == 0 ? 131 : 9, slide.sizes));
    const std::int64_t area = slide.sizes[0] * slide.sizes[1];
    std::fill_n(bench.values(x).begin(), area, -infinity);
    bench.values(x)[area + bench.draw(0, area - 1)] = quiet_nan;
    const bool maximum = trial % 3 == 0;
    const bool counts_padding = trial % 3 == 1;
    Attributes attrs = slide.attrs();
    attrs.set("ceil_mode", bench.draw(0, 1));
    if (counts_padding) attrs.set("count_include_pad", std::int64_t{1});
    const Call call = bench.call(maximum ? "MaxPool" : "AveragePool", {x}, attrs);

    Doubles expected;
    for (std::int64_t i = 0; i < call.outputs[0].type.count(); ++i) {
      const Shape index = index_of(i, call.outputs[0].shape());
      double total = maximum ? -infinity : 0;
      int divisor = 0;
      for (const std::int64_t place : slide.places(index)) {
        divisor += static_cast<int>(place >= 0 || (counts_padding && place == Sliding::padding));
        if (place < 0) continue;
        const double value = bench.values(x)[(index[0] * x.shape()[1] + index[1]) * area + place];
        total = maximum && !std::isnan(total + std::min(value, 0.0)) ? std::max(total, value) : total + value;
      }
      expected.push_back(maximum ? total : total / divisor);
    }
    CAPTURE(trial, x.shape(), slide.kernel, slide.pads, slide.strides, slide.dilations);
    tuned += static_cast<int>(Chain{bench, {call}, expected}.check("cpu:pool"));
  }
  CHECK(tuned >= 50);
}

TEST_CASE("a mean over a channels-last image is a pool") {
  Bench bench(without_own_kernels);
  Operand x = bench.variable({2, 150, 5, 3});
  x.layout.strides = channels_last(x.shape());
  const Tensor axes = Tensor::of<std::int64_t>({2}, {2, 3});
  Doubles expected(300);
  for (std::size_t i = 0; i < 4500; ++i) expected[i / 15] += bench.values(x)[i] / 15.0;
  for (const std::int64_t keep : {0, 1}) {
    const Call mean = bench.call("ReduceMean", {x, {1000, axes.type(), axes, {{1}}}}, {{"keepdims", keep}});
    CHECK(Chain{bench, {mean}, expected}.check("cpu:pool"));
  }
}

TEST_CASE("reorders move every element unchanged") {
  Bench bench(without_own_kernels);
  for (int trial = 0; trial < 60; ++trial) {
    Operand x = bench.variable({bench.draw(1, 2), bench.draw(3, 19), bench.draw(20, 30), 37});
    std::ranges::copy(std::array{quiet_nan, infinity, -infinity}, bench.values(x).begin());
    scramble(bench, x);
    const Strides to = trial % 2 == 0 ? channels_last(x.shape()) : row_major(x.shape());
    CAPTURE(x.shape(), x.layout.strides, to);
    const Doubles expected(bench.values(x).begin(), bench.values(x).end());
    CHECK(Chain{bench, {bench.call("Reorder", {x}, {{"strides", to}})}, expected}.check("portable:reorder"));
  }
}

TEST_CASE("the evaluator gives row-major results from tuned and tiny calls") {
  Bench bench(without_own_kernels);
  for (const std::int64_t channels : {1, 17}) {
    Sliding slide(bench, 2);
    const Call conv = bench.call("Conv",
                                 {bench.constant(with_leading(1, channels, slide.sizes)),
                                  bench.constant(with_leading(channels, channels, slide.kernel))},
                                 slide.attrs());
    CHECK(bench.choose({conv}).name.starts_with(channels == 1 ? "portable" : "onednn"));
    require_close(make_evaluator({})(conv).at(0).values<float>(), convolve(bench, conv, slide));
  }
}

}  // namespace
}  // namespace tandem::test
