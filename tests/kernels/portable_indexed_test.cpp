#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "tests/kernels/portable_harness.h"

namespace tandem::test {
namespace {

TEST_CASE("GatherElements and GatherND follow their indices, and fault on one out of range") {
  Trial trial;
  const Operand x = trial.given(DType::int16, {2, 3, 2}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
  const auto elements = [&](double last) {
    return call("GatherElements", {x, trial.given(DType::int32, {2, 2, 1}, {2, -3, 1, last})}, {{"axis", 1}});
  };
  trial.expect({elements(-1)}, {{4, 0, 8, 10}});
  trial.expect({elements(3)}, {{4, 0, 8, 0}}, true);
  trial.expect({call("GatherND", {x, trial.given(DType::int64, {2, 2}, {1, -1, 0, 1})})}, {{10, 11, 2, 3}});
  trial.expect({call("GatherND", {x, trial.given(DType::int64, {2, 2}, {1, -1, 0, 1})}, {{"batch_dims", 1}})},
               {{3, 7}});
  // This one would still land inside the tensor.
  trial.expect({call("GatherND", {x, trial.given(DType::int64, {3}, {0, 3, 1})})}, {{0}}, true);
}

TEST_CASE("A scatter takes updates of one element in order") {
  const auto [reduction, elements, rows] = GENERATE(table<std::string, Numbers, Numbers>({
      {"none", {1, -2, 5, 6}, {1, 2, 5, 6}},
      {"add", {1, 7, 8, 10}, {1, 2, 15, 8}},
      {"mul", {1, -28, 15, 24}, {1, 2, 105, -48}},
      {"max", {1, 7, 5, 6}, {1, 2, 7, 6}},
      {"min", {1, -2, 3, 4}, {1, 2, 3, -2}},
  }));
  Trial trial;
  const Operand x = trial.given(DType::float16, {2, 2}, {1, 2, 3, 4});
  const Operand updates = trial.given(DType::float16, {2, 2}, {7, -2, 5, 6});
  const Operand places = trial.given(DType::int32, {2, 2}, {1, -1, 0, 1});
  trial.expect({call("ScatterElements", {x, places, updates}, {{"axis", 1}, {"reduction", reduction}})}, {elements});
  const Operand tuples = trial.given(DType::int64, {2, 1}, {1, -1});
  trial.expect({call("ScatterND", {x, tuples, updates}, {{"reduction", reduction}})}, {rows});
}

TEST_CASE("A scatter skips an index out of range and faults, and without updates is a copy") {
  Trial trial;
  const Operand x = trial.given(DType::float32, {3}, {1, 2, 3});
  const Operand updates = trial.given(DType::float32, {2}, {8, 9});
  trial.expect({call("ScatterElements", {x, trial.given(DType::int64, {2}, {-4, 1}), updates})}, {{1, 9, 3}}, true);
  trial.expect({call("ScatterND", {x, trial.given(DType::int64, {2, 1}, {0, 3}), updates})}, {{8, 2, 3}}, true);
  trial.expect({call("ScatterND", {x, trial.random({0, 1}, DType::int64), trial.random({0})})}, {{1, 2, 3}});
}

TEST_CASE("ArgMax and ArgMin break ties and find NaN across the pieces of a long line") {
  Numbers numbers(2 * 700, 0);
  for (const int position : {3, 300, 699}) numbers[2 * position] = 5;
  for (const int position : {255, 256}) numbers[2 * position + 1] = nan;
  Trial trial;
  const Operand x = trial.given(DType::float32, {700, 2}, numbers);
  trial.expect({call("ArgMax", {x})}, {{3, 255}});
  trial.expect({call("ArgMax", {x}, {{"select_last_index", 1}})}, {{699, 256}});
  trial.expect({call("ArgMin", {x}, {{"select_last_index", 1}, {"keepdims", 0}})}, {{698, 256}});
}

TEST_CASE("CumSum and Trilu take any layout") {
  Trial trial;
  const Operand x = trial.given(DType::int8, {1, 3, 2}, {1, 2, 3, 4, 5, 126});
  trial.expect({call("CumSum", {x, list({-2})})}, {{1, 2, 4, 6, 9, -124}});
  trial.expect({call("CumSum", {x, list({1})}, {{"reverse", 1}, {"exclusive", 1}})}, {{8, -126, 5, 126, 0, 0}});
  trial.expect({call("Trilu", {x, trial.given(DType::int64, {}, {-1})})}, {{1, 2, 3, 4, 0, 126}});
}

}  // namespace
}  // namespace tandem::test
