#include <onnx/defs/parser.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "formats/model_file.h"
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

std::vector<std::string> described_outputs(const Model& model) {
  std::vector<std::string> lines;
  for (const OutputSpec& spec : model.outputs()) {
    const DType dtype = spec.dtype.value();
    lines.push_back(spec.dims ? to_string(InputSpec{"", dtype, *spec.dims}) : to_string(dtype));
  }
  return lines;
}

// The same after `tandem compile`.
void check_outputs(const std::string& graph, const std::vector<std::string>& expected) {
  const Scratch scratch;
  const std::string path = scratch.write("model.onnx", onnx_bytes(graph));
  CHECK(described_outputs(Model::load(path)) == expected);
  save_graph(Compiler(load_graph(path), {}).precompiled(), scratch.path("model.json"));
  CHECK(described_outputs(Model::load(scratch.path("model.json"))) == expected);
}

TEST_CASE("a file names its outputs' free sizes, and fixes none", "[memory]") {
  check_outputs(R"(
      g (float[1, 1, n] x) => (float[1, c, frames] a, float[1, 1, 1] b, float[1, 1, n] c, int32[7] d, float[n] e) {
        a = MaxPool <kernel_shape = [3841], strides = [1920], pads = [1920, 1920]> (x)
        b = MaxPool <kernel_shape = [1], strides = [100000]> (x)
        c = Concat <axis = 2> (x, x)
        d = Neg (x)
        e = Squeeze (x)
      })",
                {"float32[1,1,frames]", "float32[1,1,?]", "float32[1,1,?]", "float32[1,1,n]", "float32"});
}

TEST_CASE("sizes are followed through the arithmetic that exporters write", "[memory]") {
  check_outputs(R"(
      g (float[batch, 6, h, w] x) => (flat, pooled, heads, mask, doubled)
      <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] rest = {-1}, float[1] half = {0.5}> {
        sizes = Shape (x)
        b = Gather (sizes, zero)
        rows = Concat <axis = 0> (b, rest)
        flat = Reshape (x, rows)
        means = GlobalAveragePool (x)
        pooled = Reshape (means, rows)

        c = Slice (sizes, one, two)
        real = Cast <to = 1> (c)
        halved = Mul (real, half)
        depth = Cast <to = 7> (halved)
        split = Concat <axis = 0> (b, depth, rest)
        heads = Reshape (pooled, split)

        is_open = Equal (rows, rest)
        closed = Where (is_open, one, rows)
        mask = Expand (one, closed)

        twice = Mul (c, two)
        longer = Concat <axis = 0> (b, twice)
        doubled = ConstantOfShape (longer)
      })",
                {"float32[batch,?]", "float32[batch,6]", "float32[batch,3,2]", "int64[batch,1]", "float32[batch,12]"});
}

TEST_CASE("a size that depends on a branch or on the data is free", "[memory]") {
  check_outputs(R"(
      g (float[n, 3] x, int64[2] shape) => (float[n, 3] y, float[3, 2] z) <int64 many = {100000}> {
        count = Size (x)
        is_small = Less (count, many)
        y = If (is_small) <then_branch = a () => (p) { p = Neg (x) },
                           else_branch = b () => (q) { q = Concat <axis = 1> (x, x) }>
        z = Reshape (x, shape)
      })",
                {"float32[n,?]", "float32[?,?]"});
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
