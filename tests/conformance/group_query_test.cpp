// GroupQueryAttention without state, against its definition in plain loops.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include <numeric>

#include "tests/conformance/typed_model.h"

namespace tandem::test {
namespace {

using Doubles = std::vector<double>;

// Two rows, with six heads of queries and two of keys, packed. The first four features of each head turn.
struct GroupedCase {
  static constexpr std::int64_t depth = 6;
  static constexpr std::int64_t capacity = 14;

  std::int64_t tokens;
  Ints starts;
  std::int64_t window = -1;
  float softcap = 0;
  bool has_extras = false;  // A bias and sinks.

  Doubles packed = {};
  Doubles keys = {};
  Doubles values = {};
  Doubles cosines = {};
  Doubles sines = {};
  Doubles bias = {};
  Doubles sinks = {};

  Doubles head_at(std::int64_t row, std::int64_t token, std::int64_t head) const {
    const auto first = packed.begin() + ((row * tokens + token) * 10 + head) * depth;
    Doubles x(first, first + depth);
    for (std::int64_t pair = 0; pair < 2 && head < 8; ++pair) {
      const std::int64_t angle = (starts[row] + token) * 2 + pair;
      x[pair] = first[pair] * cosines[angle] - first[pair + 2] * sines[angle];
      x[pair + 2] = first[pair + 2] * cosines[angle] + first[pair] * sines[angle];
    }
    return x;
  }

  static std::int64_t slot(std::int64_t row, std::int64_t head, std::int64_t position) {
    return ((row * 2 + head) * capacity + position) * depth;
  }

  void write_caches() {
    for (std::int64_t index = 0; index < 4 * tokens; ++index) {
      const auto [row, head, token] = std::array{index / 2 / tokens, index / tokens % 2, index % tokens};
      std::ranges::copy(head_at(row, token, 6 + head), keys.begin() + slot(row, head, starts[row] + token));
      std::ranges::copy(head_at(row, token, 8 + head), values.begin() + slot(row, head, starts[row] + token));
    }
  }

  Doubles attend() const {
    Doubles y;
    for (std::int64_t index = 0; index < 12 * tokens; ++index) {
      const auto [row, token, head] = std::array{index / 6 / tokens, index / 6 % tokens, index % 6};
      const Doubles query = head_at(row, token, head);
      const std::int64_t own = starts[row] + token;
      Doubles sum(depth);
      double total = has_extras ? std::exp(sinks[head]) : 0;
      for (std::int64_t key = window > 0 ? std::max<std::int64_t>(0, own + 1 - window) : 0; key <= own; ++key) {
        double score =
            0.5 * std::inner_product(query.begin(), query.end(), keys.begin() + slot(row, head / 3, key), 0.0);
        if (softcap > 0) score = softcap * std::tanh(score / softcap);
        const double share = std::exp(score + (has_extras ? bias[token * capacity + key] : 0));
        for (std::int64_t i = 0; i < depth; ++i) sum[i] += share * values[slot(row, head / 3, key) + i];
        total += share;
      }
      for (const double term : sum) y.push_back(term / total);
    }
    return y;
  }
};

TEST_CASE("grouped attention follows its definition, and reads no slot past a row's length", "[conformance]") {
  const Subject subject = GENERATE(from_range(distinct_subjects()));
  const DType dtype = GENERATE(DType::float32, DType::float16);
  GroupedCase test = GENERATE(GroupedCase{1, {11, 3}}, GroupedCase{7, {0, 0}, 3}, GroupedCase{1, {0, 9}, 4, 0.5, true},
                              GroupedCase{6, {5, 2}, -1, 0.5, true});
  constexpr std::int64_t capacity = GroupedCase::capacity;
  const Shape cache{2, 2, capacity, GroupedCase::depth};
  const Shape packed{2, test.tokens, 10 * GroupedCase::depth};
  TypedModel model(dtype);
  for (Doubles* past : {&test.keys, &test.values}) {
    *past = model.draw(cache);
    for (std::int64_t plane = 0; plane < 4; ++plane) {
      const auto at = [&](std::int64_t position) {
        return past->begin() + GroupedCase::slot(plane / 2, plane % 2, position);
      };
      std::fill(at(test.starts[plane / 2]), at(capacity), NAN);
    }
  }
  model.inputs.push_back(
      Tensor::of<std::int32_t>({2}, {int(test.starts[0] + test.tokens - 1), int(test.starts[1] + test.tokens - 1)}));
  model.file.inputs.push_back({"last", DType::int32, {{2}}});
  std::vector<std::string> inputs{model.input(packed, test.packed = model.draw(packed)),
                                  "",
                                  "",
                                  model.input(cache, test.keys),
                                  model.input(cache, test.values),
                                  "last",
                                  model.constant(Tensor::of<std::int32_t>({}, {capacity}))};
  for (Doubles* table : {&test.cosines, &test.sines})
    inputs.push_back(model.constant({capacity, 2}, *table = model.draw({capacity, 2})));
  if (test.has_extras) {
    const Shape bias{1, 1, test.tokens, capacity};
    inputs.insert(inputs.end(), {"", model.input(bias, test.bias = model.draw(bias)),
                                 model.constant({6}, test.sinks = model.draw({6}))});
  }
  model.add("com.microsoft.GroupQueryAttention", inputs,
            {{"num_heads", 6},
             {"kv_num_heads", 2},
             {"scale", 0.5F},
             {"do_rotary", 1},
             {"local_window_size", test.window},
             {"softcap", test.softcap}});
  model.file.outputs = model.file.nodes.back().outputs = {"y", "keys", "values"};

  const std::vector<Tensor> outputs = model.run(options_on(subject));
  test.write_caches();
  CHECK(worst_difference(outputs[0], test.attend()) < tolerance_for(dtype));
  CHECK(worst_difference(outputs[1], test.keys) < tolerance_for(dtype));
  CHECK(worst_difference(outputs[2], test.values) == 0);
}

}  // namespace
}  // namespace tandem::test
