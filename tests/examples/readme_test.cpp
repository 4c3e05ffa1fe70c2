#include <tandem/tandem.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <filesystem>

TEST_CASE("the code in README.md runs an ONNX file") {
  std::filesystem::current_path(TANDEM_EXAMPLES "/../tests/data/readme");  // y = max(2x, 0), and x is 1, -2, 3, -4.

#include "README.inc"

  CHECK(std::ranges::equal(outputs.at(0).values<float>(), std::vector<float>{2, 0, 6, 0}));
}
