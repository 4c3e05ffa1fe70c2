#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <numeric>

#include "tests/kernels/portable_harness.h"

namespace tandem::test {
namespace {

using enum DType;
using Index = std::int64_t;

double sum_of(const Numbers& terms, double (*function)(double) = [](double x) { return x; }) {
  return std::transform_reduce(terms.begin(), terms.end(), 0.0, std::plus(), function);
}

double square(double x) { return x * x; }

TEST_CASE("Each reduction, over each set of axes", "[portable]") {
  const std::pair<const char*, double (*)(const Numbers&)> reductions[] = {
      {"ReduceSum", [](const Numbers& x) { return sum_of(x); }},
      {"ReduceMean", [](const Numbers& x) { return sum_of(x) / x.size(); }},
      {"ReduceL1", [](const Numbers& x) { return sum_of(x, std::fabs); }},
      {"ReduceL2", [](const Numbers& x) { return std::sqrt(sum_of(x, square)); }},
      {"ReduceSumSquare", [](const Numbers& x) { return sum_of(x, square); }},
      {"ReduceLogSum", [](const Numbers& x) { return std::log(sum_of(x)); }},
      {"ReduceLogSumExp", [](const Numbers& x) { return std::log(sum_of(x, std::exp)); }},
      {"ReduceProd", [](const Numbers& x) { return std::reduce(x.begin(), x.end(), 1.0, std::multiplies()); }},
      {"ReduceMax", [](const Numbers& x) { return x.empty() ? -inf : std::ranges::max(x); }},
      {"ReduceMin", [](const Numbers& x) { return x.empty() ? inf : std::ranges::min(x); }},
  };
  const std::pair<Shape, Ints> cases[] = {
      {{2, 3, 2, 4}, {2, 3}}, {{2, 3, 4}, {0, 2}}, {{2, 3, 4}, {1}}, {{2, 3}, {0, 1}},
      {{2, 3}, {}},           {{2, 0, 3}, {1}},    {{}, {}}};
  Trial trial;
  for (const auto& [shape, axes] : cases) {
    const Operand x = trial.random(shape);
    for (const auto& [op, reduce] : reductions) {
      const Call kept = call(op, {x, list(axes)}, {{"noop_with_empty_axes", 1}});
      Numbers expected;
      for (const Ints& output : indices_of(kept.outputs[0].shape())) {
        Numbers terms;
        for (const Ints& input : indices_of(shape)) {
          Ints image = input;
          for (const Index axis : axes) image[axis] = 0;
          if (image == output) terms.push_back(trial.at(x, input));
        }
        expected.push_back(reduce(terms));
      }
      trial.expect({kept}, {expected});
      trial.expect({call(op, kept.inputs, {{"noop_with_empty_axes", 1}, {"keepdims", 0}})}, {expected});
    }
  }
}

TEST_CASE("Reductions at the edges of their types", "[portable]") {
  Trial trial;
  const auto reduce = [&](const char* op, DType dtype, const Numbers& terms, double expected) {
    trial.expect({call(op, {trial.given(dtype, {std::ssize(terms)}, terms)})}, {{expected}});
  };
  reduce("ReduceMax", int8, {}, -128);
  reduce("ReduceMin", int32, {}, 0x1p31 - 1);
  reduce("ReduceMin", uint16, {}, 65535);
  reduce("ReduceMax", boolean, {}, 0);
  reduce("ReduceMin", boolean, {1, 0}, 0);
  reduce("ReduceMax", float32, {1, nan, 2}, nan);
  reduce("ReduceMean", int32, {1, 2, 4}, 2);
  reduce("ReduceMean", int32, {}, 0);
  reduce("ReduceSum", int64, {0x1p60, 1, -0x1p60}, 1);
  reduce("ReduceL2", int64, {3, -4}, 5);
  reduce("ReduceLogSumExp", float32, {1000, 1000}, 1000 + std::log(2));
  reduce("ReduceLogSumExp", float32, {-inf, -inf}, -inf);
  reduce("ReduceSum", float16, Numbers(4096, 1), 4096);
}

TEST_CASE("Long float32 sums lose nothing", "[portable]") {
  Trial trial;
  const Operand x = trial.given(float32, {1, 2, 20000}, Numbers(40000, 0.1F));
  trial.expect({call("ReduceSum", {x, list({2})})}, {{2000, 2000}});
  const Operand wide = trial.random({2, 300, 2});
  trial.expect_each({call("ReduceMean", {wide, list({2})})}, [&](const Ints& i) {
    return (trial.at(wide, {i[0], i[1], 0}) + trial.at(wide, {i[0], i[1], 1})) / 2;
  });
}

TEST_CASE("MatMul follows NumPy", "[portable]") {
  Trial trial;
  for (const DType dtype : {float32, float16, int32, uint64}) {
    for (const Index depth : {0, 1, 5}) {
      const Operand a = trial.random({2, 1, 3, depth}, dtype);
      const Operand b = trial.random({3, depth, 4}, dtype);
      const Operand v = trial.random({depth}, dtype);
      const auto expect = [&](const Operand& left, const Operand& right, const auto& term) {
        trial.expect_each({call("MatMul", {left, right})}, [&](const Ints& i) {
          double sum = 0;
          for (Index k = 0; k < depth; ++k) sum += term(i, k);
          return sum;
        });
      };
      expect(a, b,
             [&](const Ints& i, Index k) { return trial.at(a, {i[0], 0, i[2], k}) * trial.at(b, {i[1], k, i[3]}); });
      expect(a, v, [&](const Ints& i, Index k) { return trial.at(a, {i[0], 0, i[2], k}) * trial.at(v, {k}); });
      expect(v, b, [&](const Ints& i, Index k) { return trial.at(v, {k}) * trial.at(b, {i[0], k, i[1]}); });
      expect(v, v, [&](const Ints&, Index k) { return square(trial.at(v, {k})); });
    }
  }
}

TEST_CASE("Gemm transposes, scales and adds", "[portable]") {
  Trial trial;
  for (const int transposed : {0, 1, 2, 3}) {
    const Operand a = trial.random(transposed % 2 ? Shape{5, 2} : Shape{2, 5});
    const Operand b = trial.random(transposed / 2 ? Shape{3, 5} : Shape{5, 3});
    const Operand c = trial.random(std::vector<Shape>{{}, {3}, {2, 1}, {2, 3}}[transposed]);
    const Attributes attrs{{"transA", transposed % 2}, {"transB", transposed / 2}, {"alpha", 0.5F}, {"beta", -2}};
    trial.expect_each({call("Gemm", {a, b, c}, attrs)}, [&](const Ints& i) {
      double sum = 0;
      for (Index k = 0; k < 5; ++k) {
        sum += trial.at(a, transposed % 2 ? Ints{k, i[0]} : Ints{i[0], k}) *
               trial.at(b, transposed / 2 ? Ints{i[1], k} : Ints{k, i[1]});
      }
      return sum / 2 - 2 * trial.at(c, i);
    });
  }
  const Operand three = trial.given(float32, {1, 1}, {3});
  trial.expect({call("Gemm", {three, three, trial.given(float32, {}, {nan})}, {{"beta", 0}})}, {{9}});
}

struct Slide {
  Shape input;
  Ints kernel, strides, dilations, pads;

  Attributes with(Attributes attrs) const {
    attrs.set("kernel_shape", kernel);
    attrs.set("strides", strides);
    attrs.set("dilations", dilations);
    attrs.set("pads", pads);
    return attrs;
  }

  // Where in the input a tap of an output's window lies.
  Ints point(Ints output, const Ints& tap) const {
    for (std::size_t i = 0; i < tap.size(); ++i)
      output[i + 2] = output[i + 2] * strides[i] + tap[i] * dilations[i] - pads[i];
    return output;
  }

  bool holds(const Ints& point, bool padded) const {
    for (std::size_t i = 0; i < kernel.size(); ++i) {
      if (point[i + 2] < (padded ? -pads[i] : 0)) return false;
      if (point[i + 2] >= input[i + 2] + (padded ? pads[i + kernel.size()] : 0)) return false;
    }
    return true;
  }
};

const Slide slides[] = {
    {{2, 4, 8}, {3}, {2}, {1}, {1, 1}},
    {{1, 4, 6, 7}, {3, 2}, {2, 3}, {1, 2}, {0, 1, 2, 0}},
    {{1, 4, 3, 4, 5}, {2, 1, 3}, {1, 2, 2}, {2, 1, 1}, {1, 0, 2, 0, 0, 1}},
};

TEST_CASE("Conv in one to three dimensions", "[portable]") {
  Trial trial;
  for (const Slide& slide : slides) {
    for (const Index groups : {1, 2, 4}) {
      const DType dtype = groups == 2 ? float64 : float32;
      Shape filter = slide.kernel;
      filter.insert(filter.begin(), {8, 4 / groups});
      const Operand x = trial.random(slide.input, dtype);
      const Operand w = trial.random(filter, dtype);
      const Operand bias = groups == 4 ? Operand() : trial.random({8}, dtype);
      filter[0] = 1;
      const std::vector<Ints> taps = indices_of(filter);
      trial.expect_each({call("Conv", {x, w, bias}, slide.with({{"group", groups}}))}, [&](const Ints& i) {
        double sum = bias ? trial.at(bias, {i[1]}) : 0;
        for (Ints tap : taps) {
          Ints point = slide.point(i, {tap.begin() + 2, tap.end()});
          point[1] = i[1] / (8 / groups) * filter[1] + tap[1];
          tap[0] = i[1];
          if (slide.holds(point, false)) sum += trial.at(x, point) * trial.at(w, tap);
        }
        return sum;
      });
    }
  }
}

TEST_CASE("Pools count padding as asked, and never the overhang", "[portable]") {
  Trial trial;
  for (const Slide& slide : slides) {
    const Operand x = trial.random(slide.input);
    const auto window = [&](const Ints& output, bool padded) {
      Numbers terms;
      for (const Ints& tap : indices_of(slide.kernel)) {
        const Ints point = slide.point(output, tap);
        if (slide.holds(point, padded)) terms.push_back(slide.holds(point, false) ? trial.at(x, point) : 0);
      }
      return terms;
    };
    for (const int ceil_mode : {0, 1}) {
      trial.expect_each({call("MaxPool", {x}, slide.with({{"ceil_mode", ceil_mode}}))},
                        [&](const Ints& i) { return std::ranges::max(window(i, false)); });
      for (const int padded : {0, 1}) {
        trial.expect_each(
            {call("AveragePool", {x}, slide.with({{"ceil_mode", ceil_mode}, {"count_include_pad", padded}}))},
            [&](const Ints& i) { return sum_of(window(i, padded)) / window(i, padded).size(); });
      }
    }
  }
}

TEST_CASE("MaxPool says where each maximum is", "[portable]") {
  Trial trial;
  const Operand x = trial.given(int8, {1, 2, 2, 3}, {-128, -128, -5, -128, -128, -9, 1, 2, 3, 7, 4, 5});
  const auto pool = [&](int order) {
    return call("MaxPool", {x}, {{"kernel_shape", Ints{2, 2}}, {"storage_order", order}}, 2);
  };
  trial.expect({pool(0)}, {{-128, -5, 7, 5}, {0, 2, 9, 11}});
  trial.expect({pool(1)}, {{-128, -5, 7, 5}, {0, 4, 7, 11}});
  trial.expect({call("MaxPool", {trial.given(float32, {1, 1, 4}, {1, nan, 2, 3})}, {{"kernel_shape", Ints{2}}})},
               {{nan, nan, 3}});
}

}  // namespace
}  // namespace tandem::test
