#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "kernels/portable/passes/plan.h"
#include "tests/kernels/portable_harness.h"

namespace tandem::test {
namespace {

using enum DType;
using portable::Index;
constexpr DType one_of_each_size[] = {boolean, float16, float32, int64};

TEST_CASE("Fast division is exact", "[portable]") {
  constexpr Index edge = Index{1} << 31;
  for (const Index size : Ints{1, 2, 3, 7, 224, 641, 65537, edge / 2 + 1, edge - 1, edge, 8 * edge + 1}) {
    const Index last_multiple = (edge - 1) / size * size;
    for (const Index index :
         Ints{0, size - 1, size, std::max<Index>(last_multiple - 1, 0), last_multiple, edge - 1, edge, 99 * edge}) {
      CHECK(portable::Divisor(size).divide(index) == index / size);
    }
  }
}

TEST_CASE("Axes are merged, and too many are refused", "[portable]") {
  Operand x = f32(Shape(10, 2));
  const Attributes dense{{"strides", row_major(x.shape())}};
  const auto merged = std::get<portable::Plan>(portable::plan({call("Reorder", {x}, dense)}));
  CHECK(std::get<portable::Move>(merged.passes.at(0).functor).from.rank == 1);
  x.layout.strides = {1, 2, 4, 8, 16, 32, 64, 128, 256, 512};
  CHECK_THAT(std::get<Refusal>(portable::plan({call("Reorder", {x}, dense)})).reason,
             Catch::Matchers::ContainsSubstring("10 axes that cannot be merged"));
}

TEST_CASE("Reorder", "[portable]") {
  Trial trial;
  const auto reorder = [&](const Operand& x) {
    for (const Strides& strides : {row_major(x.shape()), channels_last(x.shape())}) {
      trial.expect_each({call("Reorder", {x}, {{"strides", strides}})}, [&](const Ints& i) { return trial.at(x, i); });
    }
  };
  for (const DType dtype : one_of_each_size) reorder(trial.random({2, 3, 4, 5}, dtype));
  for (const Shape& shape : std::vector<Shape>{{}, {1, 1}, {1, 3, 20, 21}, {2, 70, 241}}) reorder(trial.random(shape));
}

TEST_CASE("Concat, with an empty input and a repeated one", "[portable]") {
  Trial trial;
  for (const DType dtype : one_of_each_size) {
    for (const int axis : {0, 1, 2}) {
      const auto part = [&](Index size) {
        Shape shape{2, 3, 4};
        shape[axis] = size;
        return trial.random(shape, dtype);
      };
      const Operand twice = part(2);
      const std::vector parts{part(0), twice, part(1), twice};
      trial.expect_each({call("Concat", parts, {{"axis", axis}})}, [&](Ints i) {
        auto input = parts.begin();
        for (; i[axis] >= input->shape()[axis]; ++input) i[axis] -= input->shape()[axis];
        return trial.at(*input, i);
      });
    }
  }
}

TEST_CASE("Gather", "[portable]") {
  Trial trial;
  const Operand indices = trial.given(int32, {2, 2}, {2, -3, -1, 1});
  for (const DType dtype : one_of_each_size) {
    const Operand x = trial.random({3, 4, 5}, dtype);
    for (const int axis : {0, 1, 2}) {
      trial.expect_each({call("Gather", {x, indices}, {{"axis", axis}})}, [&](Ints i) {
        i[axis] = (static_cast<Index>(trial.at(indices, {i[axis], i[axis + 1]})) + x.shape()[axis]) % x.shape()[axis];
        i.erase(i.begin() + axis + 1);
        return trial.at(x, i);
      });
    }
  }
  const Operand x = trial.given(float32, {2}, {5, 6});
  trial.expect({call("Gather", {x, trial.given(int64, {}, {-1})})}, {{6}});
  for (const double outside : {2.0, -3.0, 0x1p62, -0x1p63}) {
    trial.expect({call("Gather", {x, trial.given(int64, {2}, {1, outside})})}, {{6, 0}}, true);
  }
  trial.expect({call("Gather", {trial.random({0}), trial.given(int64, {}, {0})})}, {{0}}, true);
}

TEST_CASE("Pad in each mode", "[portable]") {
  Trial trial;
  const Operand row = trial.given(int16, {3}, {1, 2, 3});
  const Operand nine = trial.given(int16, {}, {9});
  const auto pad = [&](const Operand& x, const char* mode, const Ints& pads, const Numbers& expected) {
    trial.expect({call("Pad", {x, list(pads), nine}, {{"mode", mode}})}, {expected});
  };
  pad(row, "constant", {2, 1}, {9, 9, 1, 2, 3, 9});
  pad(row, "edge", {2, 1}, {1, 1, 1, 2, 3, 3});
  pad(row, "reflect", {5, 1}, {2, 1, 2, 3, 2, 1, 2, 3, 2});
  pad(row, "wrap", {4, 1}, {3, 1, 2, 3, 1, 2, 3, 1});
  pad(row, "wrap", {-1, 3}, {2, 3, 2, 3, 2});
  pad(row, "reflect", {-2, 1}, {3, 3});
  pad(row, "constant", {-1, 1}, {2, 3, 9});
  pad(row, "constant", {-1, -1}, {2});
  pad(row, "constant", {-4, 3}, {9, 9});
  pad(row, "constant", {2, -4}, {9});
  pad(trial.random({0, 2}, int16), "constant", {1, 0, 0, 0}, {9, 9});

  const Operand image = trial.random({2, 3, 4, 5});
  for (const Ints& pads :
       {Ints{0, 0, 1, 2, 0, 0, 2, -1}, Ints{1, 0, 0, 0, 0, 0, 0, 0}, Ints{0, -1, 0, 0, 0, 2, 0, 0}}) {
    trial.expect_each({call("Pad", {image, list(pads)})}, [&](Ints i) {
      for (int axis = 0; axis < 4; ++axis) {
        i[axis] -= pads[axis];
        if (i[axis] < 0 || i[axis] >= image.shape()[axis]) return 0.0;
      }
      return trial.at(image, i);
    });
  }
}

}  // namespace
}  // namespace tandem::test
