#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <set>
#include <string>

#include "kernels/cpu/simd/routines.h"

namespace tandem::cpu::simd {
namespace {

// `make test-neon` sets the variable, so that a set that was left out of the build cannot pass unseen.
TEST_CASE("each instruction set is listed once, and an emulated processor gets the one that it stands for", "[simd]") {
  std::set<std::string> names;
  for (const Routines& routines : supported_routines()) CHECK(names.insert(routines.instruction_set).second);
  if (const char* const promised = std::getenv("TANDEM_TEST_INSTRUCTIONS"))
    CHECK(supported_routines().front().instruction_set == std::string(promised));
}

}  // namespace
}  // namespace tandem::cpu::simd
