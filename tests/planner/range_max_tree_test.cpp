#include "planner/memory/range_max_tree.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <random>

namespace tandem {
namespace {

TEST_CASE("Heights agree with a plain row of numbers", "[heights]") {
  std::mt19937 random(1);
  const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
  for (int count = 1; count < 40; ++count) {
    std::vector<std::int64_t> plain(count);
    for (std::int64_t& height : plain) height = below(100);
    RangeMaxTree values(plain);
    for (int round = 0; round < 50; ++round) {
      const auto [begin, end] = std::minmax({below(count + 1), below(count + 1)});
      const int amount = below(41) - 20;
      values.raise(begin, end, amount);
      for (int index = begin; index < end; ++index) plain[index] += amount;

      const auto [first, last] = std::minmax({below(count), below(count)});
      REQUIRE(values.highest(first, last + 1) == *std::max_element(&plain[first], &plain[last] + 1));
      REQUIRE(values.highest() == std::ranges::max(plain));
    }
  }
}

}  // namespace
}  // namespace tandem
