#include <tandem/tandem.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <chrono>
#include <filesystem>
#include <iostream>

TEST_CASE("the code in docs/embedding.md does what it says") {
  std::filesystem::current_path(TANDEM_EXAMPLES "/..");

#include "embedding.inc"

  const tandem::Tensor expected = tandem::load_tensor("examples/digits/probabilities.npy");
  const auto is_right = [&](std::span<const float> actual) {
    return std::ranges::equal(actual, expected.values<float>(),
                              [](float a, float b) { return std::abs(a - b) < 1e-4; });
  };
  CHECK(is_right(probabilities));
  CHECK(is_right(scores));
  CHECK(is_right(serve(images, {}).values<float>()));
  CHECK(status == 200);

  cancellation.cancel();
  CHECK_THROWS_AS(serve(images, cancellation), tandem::Error);
  CHECK(std::ranges::equal(y.values<float>(), std::vector<float>{3, 6, 9}));
}
