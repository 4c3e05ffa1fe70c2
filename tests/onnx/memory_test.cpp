#include <onnx/defs/parser.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/support/harness.h"

namespace tandem::test {
namespace {

using Catch::Matchers::ContainsSubstring;

std::string onnx_bytes(const std::string& graph) {
  const std::string text = R"(<ir_version: 10, opset_import: ["" : 21, "com.example" : 1]>)" + graph;
  ONNX_NAMESPACE::ModelProto model;
  REQUIRE(ONNX_NAMESPACE::OnnxParser::Parse(model, text.c_str()).IsOK());
  return model.SerializeAsString();
}

TEST_CASE("an ONNX model loads from memory, with its custom operators and what it says of its outputs", "[memory]") {
  const std::string bytes = onnx_bytes(R"(
      g (float[n] x, bool flag) => (float[n] y, int64[1, found] where) <float[1] ten = {10}> {
        y = If (flag) <then_branch = a () => (float[n] p) { p = com.example.Shift <by = 0.5> (x) },
                       else_branch = b () => (float[1] q) { q = com.example.Shift <by = 2> (ten) }>
        where = NonZero (x)
      })");
  const CustomOperator shift{
      "com.example.Shift", [](auto inputs, auto&) { return std::vector{inputs[0]}; },
      [](std::span<const Tensor> inputs, std::span<const Tensor> outputs, const Attributes& given) {
        outputs[0].values<float>()[0] = inputs[0].values<float>()[0] + given.real("by");
      }};
  const Model model = Model::from_memory(bytes, {}, {.operators = {shift}});
  CHECK(model.outputs().at(0).dims == std::vector<Dim>{{-1, "n"}});
  CHECK(model.outputs().at(1).dtype == DType::int64);
  CHECK(model.outputs().at(1).dims == std::vector<Dim>{{1}, {-1, "found"}});

  Session session(model);
  for (const bool flag : {true, false}) {
    const std::vector outputs =
        session.run({{"x", Tensor::of<float>({1}, {1})}, {"flag", Tensor::of<bool>({}, {flag})}});
    CHECK(floats_of(outputs.at(0)) == Floats{flag ? 1.5F : 12});
  }
  CHECK_THAT(error_from([&] { Model::from_memory(bytes); }).cause(), ContainsSubstring("com.example.Shift"));
  CHECK_THAT(error_from([&] { Model::from_memory(bytes.substr(0, 50)); }).cause(), ContainsSubstring("truncated"));
}

TEST_CASE("external data comes from the weights that are given, and from no file", "[memory]") {
  const std::string bytes = onnx_bytes(R"(
      g (float[2] x) => (float[5] y) <float[2] w = ["location": "w.bin", "offset": "4"]> { y = Add (x, w) })");
  Floats weights{0, 10, 20};
  const std::string_view lent(reinterpret_cast<const char*>(weights.data()), 3 * sizeof(float));
  const Model model = Model::from_memory(bytes, lent);
  weights[1] = 0;
  CHECK(floats_of(Session(model).run({{"x", Tensor::of<float>({2}, {1, 2})}}).at(0)) == Floats{11, 22});
  CHECK(model.outputs().at(0).dims == std::vector<Dim>{{2}});  // The file is wrong about it.

  const auto refusal = [](std::string_view content, std::string_view given) {
    return error_from([&] { Model::from_memory(content, given); }).cause();
  };
  CHECK_THAT(refusal(bytes, {}), ContainsSubstring("\"w.bin\", and none were given"));
  CHECK_THAT(refusal(bytes, lent.substr(4)), ContainsSubstring("truncated"));
  CHECK_THAT(refusal(onnx_bytes("g (float[2] x) => (float[2] y) { y = Neg (x) }"), lent),
             ContainsSubstring("no external data"));
  CHECK_THAT(refusal(read_text(data_folder() + "/pitfalls/external_data_files/model.onnx"), std::string(1 << 16, '\0')),
             ContainsSubstring("in both"));
}

}  // namespace
}  // namespace tandem::test
