#include <tandem/options.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/text.h"

namespace tandem {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("a budget is a device and a size, in decimal or binary units", "[budget]") {
  CHECK(to_string(Budget::parse("GPU:1=5").device) == "cuda:1");
  const std::map<std::string, std::size_t> sizes{{"0", 0},
                                                 {"123456789012", 123'456'789'012},
                                                 {"17B", 17},
                                                 {"2kB", 2'000},
                                                 {"512MB", 512'000'000},
                                                 {"0.3 GB", 300'000'000},
                                                 {"1tb", 1'000'000'000'000},
                                                 {"4KiB", 4'096},
                                                 {"3M", 3'145'728},
                                                 {"1.5GiB", 1'610'612'736},
                                                 {"1e6", 1'000'000}};
  for (const auto& [text, bytes] : sizes) CHECK(Budget::parse("sim=" + text).bytes == bytes);
}

TEST_CASE("a malformed budget is refused, with its text", "[budget]") {
  for (const char* size :
       {"", "MB", "-1", "-0.1", "nan", "inf", "1e999", "99999TB", "1,5GB", "5 apples", "0x10", "1 2", "1G B"}) {
    CHECK_THROWS_WITH(Budget::parse(concat("cuda=", size)), ContainsSubstring(quote(size) + " is not a size"));
  }
  CHECK_THROWS_WITH(Budget::parse("512MB"), ContainsSubstring("DEVICE=SIZE"));
  CHECK_THROWS_WITH(Budget::parse("tpu=1"), ContainsSubstring("\"tpu\""));
}

}  // namespace
}  // namespace tandem
