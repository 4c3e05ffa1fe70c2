// The small value types, and the text that describes them.

#include <tandem/options.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "base/half.h"
#include "base/text.h"

namespace tandem {
namespace {

using Catch::Matchers::ContainsSubstring;

TEST_CASE("Text is joined, escaped and matched") {
  CHECK(concat("a", ' ', -3, ' ', 0.1F, ' ', 0.1, ' ', Shape{1, 2}, ' ', DType::boolean) == "a -3 0.1 0.1 [1,2] bool");
  CHECK(join({"", "b", "c"}, "-") == "-b-c");
  CHECK(quote("a\n\x1b\xc2\x9b\xc3\xa9") == "\"a\\x0a\\x1b\\xc2\\x9b\xc3\xa9\"");
  CHECK(suggest("Stride", {"pads", "strides"}) == "did you mean \"strides\"?");
  CHECK(suggest("x", {"pads", "y"}) == "use one of \"pads\", \"y\"");
  CHECK(suggest("x", {}) == "remove it");
}

TEST_CASE("An error gathers its place from the outside in") {
  const auto fail = [] { throw Error({.where = "node", .cause = "why", .mend = "how"}); };
  CHECK_THROWS_WITH(located([] { return "file"; }, fail), "file, node: why\n  to mend: how");
}

TEST_CASE("A tensor checks its size, type and memory") {
  const Tensor tensor = Tensor::of<std::int16_t>({2, 1}, {4, 5});
  CHECK(to_string(tensor.type()) == "int16[2,1]");
  CHECK(tensor.bytes() == 4);
  CHECK(tensor.values<std::int16_t>()[1] == 5);
  CHECK(Tensor({DType::float32, {0, 3}}));
  CHECK_FALSE(Tensor());
  CHECK(parse_dtype("BFloat16") == DType::bfloat16);
  CHECK(to_string(InputSpec{"x", DType::int64, {{-1, "n"}, {}, {3}}}) == "int64[n,?,3]");

  CHECK_THROWS_WITH(parse_dtype("flot32"), ContainsSubstring("did you mean \"float32\""));
  CHECK_THROWS_WITH(tensor.values<float>(), ContainsSubstring("read as float32"));
  CHECK_THROWS_WITH(Tensor::of<float>({3}, {1}), ContainsSubstring("give 3 values"));
  CHECK_THROWS_WITH(Tensor({DType::int8, {-1}}), ContainsSubstring("negative"));
  CHECK_THROWS_WITH(Tensor({DType::int8, {0, 1LL << 32, 1LL << 32}}), ContainsSubstring("too large"));
  CHECK_THROWS_WITH(Tensor({DType::int16, {1}}, tensor.data() + 1).values<std::int16_t>(),
                    ContainsSubstring("misaligned"));
  const Tensor remote(tensor.type(), tensor.data(), {}, {DeviceType::sim});
  CHECK_THROWS_WITH(remote.values<std::int16_t>(), ContainsSubstring("on sim:0"));
}

TEST_CASE("Devices are named in several ways") {
  CHECK(to_string(DeviceId::parse("CPU")) == "cpu:0");
  CHECK(to_string(DeviceId::parse("gpu:1")) == "cuda:1");
  CHECK(to_string(DeviceId::parse("12:3")) == "sim:3");
  for (const char* bad : {"", "tpu", "cpu:1", "sim:", "sim:-1", "sim:1x", "sim:99999999999"}) {
    CHECK_THROWS_WITH(DeviceId::parse(bad), ContainsSubstring(quote(bad)));
  }
}

TEST_CASE("Placement rules and remaps are parsed") {
  const PlacementRule rule = PlacementRule::parse("a=b*=sim:1");
  CHECK(rule.pattern == "a=b*");
  CHECK(rule.device == DeviceId{DeviceType::sim, 1});
  CHECK(Remap::parse("cuda=sim").keep_index);
  CHECK(Remap::parse("cuda=sim:0").any_index);
  CHECK_FALSE(Remap::parse("cuda=sim:0").keep_index);
  CHECK_FALSE(Remap::parse("cuda:1=sim").any_index);
  for (const char* bad : {"sim", "=sim"})
    CHECK_THROWS_WITH(PlacementRule::parse(bad), ContainsSubstring("PATTERN=DEVICE"));
}

// Counts the finite values that widen wrongly, or around which rounding is not to nearest with ties to even.
int wrong_conversions(int fraction_bits, float (*widen)(std::uint16_t), std::uint16_t (*narrow)(float)) {
  const int one = 1 << fraction_bits;
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const auto exact = [&](int bits) {
    return std::ldexp(bits < one ? bits : one + bits % one, std::max(bits / one, 1) - bias - fraction_bits);
  };
  int wrong = 0;
  for (int bits = 0; bits < 0x8000 - one; ++bits) {
    const auto middle = static_cast<float>((exact(bits) + exact(bits + 1)) / 2);
    wrong += widen(bits) != exact(bits) || narrow(widen(bits | 0x8000)) != (bits | 0x8000) ||
             narrow(middle) != bits + bits % 2 || narrow(std::nextafter(middle, 0.0F)) != bits ||
             narrow(std::nextafter(middle, INFINITY)) != bits + 1;
  }
  return wrong;
}

TEST_CASE("16-bit floats convert exactly") {
  CHECK(wrong_conversions(10, from_float16, to_float16) == 0);
  CHECK(wrong_conversions(7, from_bfloat16, to_bfloat16) == 0);
  CHECK(from_float16(to_float16(-1e9F)) == -INFINITY);
  for (const std::uint32_t nan : {0x7f800001U, 0xffffffffU}) {
    CHECK(std::isnan(from_float16(to_float16(same_bits<float>(nan)))));
    CHECK(std::isnan(from_bfloat16(to_bfloat16(same_bits<float>(nan)))));
  }
}

}  // namespace
}  // namespace tandem
