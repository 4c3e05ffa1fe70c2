#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "base/text.h"
#include "graph/ops/nn/window.h"
#include "tests/graph/calls.h"

namespace tandem::test {
namespace {

using Catch::Matchers::ContainsSubstring;
using enum DType;
using Operands = std::vector<Operand>;
constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();
constexpr std::int64_t least = std::numeric_limits<std::int64_t>::min();

// Expands and infers as the planner does, and notes the calls that are left.
struct Recorder : Expansion {
  std::vector<std::string> kept;

  Operand constant(Tensor tensor) override { return test::constant(std::move(tensor)); }
  Operands add(std::string_view name, Operands inputs, Attributes attrs, std::size_t outputs) override {
    const Call untyped = untyped_call(name, inputs, attrs, outputs);
    if (untyped.op->expand) {
      if (auto results = untyped.op->expand(untyped, *this)) return *results;
    }
    kept.emplace_back(name);
    return call(name, inputs, attrs, outputs).outputs;
  }
};

struct Case {
  std::string op;
  Operands inputs;
  Attributes attrs;
  std::string expected;
  std::size_t outputs = 1;

  Operands results(Recorder&& recorder = {}) const { return recorder.add(op, inputs, attrs, outputs); }
};

Attributes::Map::value_type ints(const char* name, Ints values) { return {name, std::move(values)}; }

TEST_CASE("Operators infer their outputs' types") {
  const Operand image = f32({1, 4, 7, 9});
  const auto kernel = ints("kernel_shape", {2, 2});
  const auto halve = ints("strides", {2, 2});
  const Case cases[] = {
      {"Add", {f32({3, 1, 5}), f32({4, 1})}, {}, "float32[3,4,5]"},
      {"Sub", {f32({}), f32({0, 2})}, {}, "float32[0,2]"},
      {"Mul", {f32({1}), f32({0})}, {}, "float32[0]"},
      {"Pow", {variable(int32, {2}), f32({3, 1})}, {}, "int32[3,2]"},
      {"Max", {f32({2}), f32({3, 1}), f32({4, 1, 1})}, {}, "float32[4,3,2]"},
      {"Clip", {f32({}), {}, f32({1})}, {}, "float32[]"},
      {"Cast", {f32({2})}, {{"to", 9}}, "bool[2]"},
      {"Conv", {image, f32({6, 4, 3, 3}), f32({6})}, {}, "float32[1,6,5,7]"},
      {"Conv",
       {image, f32({6, 2, 3, 3})},
       {{"group", 2}, ints("dilations", {2, 3}), ints("pads", {0, 1, 2, 3})},
       "float32[1,6,5,7]"},
      {"Conv", {image, f32({6, 4, 3, 3})}, {{"auto_pad", "SAME_LOWER"}, halve}, "float32[1,6,4,5]"},
      {"Conv", {f32({0, 1, 5}), f32({2, 1, 2})}, {}, "float32[0,2,4]"},
      {"MaxPool", {image}, {kernel, halve}, "float32[1,4,3,4] int64[1,4,3,4]", 2},
      {"MaxPool", {image}, {kernel, halve, {"ceil_mode", 1}}, "float32[1,4,4,5]"},
      {"MaxPool", {f32({1, 1, 2, 2})}, {ints("kernel_shape", {1, 3}), halve, {"ceil_mode", 1}}, "float32[1,1,1,1]"},
      {"GlobalAveragePool", {image}, {}, "float32[1,4,1,1]"},
      {"BatchNormalization", {f32({5}), f32({1}), f32({1}), f32({1}), f32({1})}, {}, "float32[5]"},
      {"Gemm", {f32({3, 2}), f32({4, 3}), f32({4})}, {{"transA", 1}, {"transB", 1}}, "float32[2,4]"},
      {"MatMul", {f32({3}), f32({3})}, {}, "float32[]"},
      {"MatMul", {f32({3}), f32({5, 3, 4})}, {}, "float32[5,4]"},
      {"MatMul", {f32({6, 1, 2, 0}), f32({5, 0, 4})}, {}, "float32[6,5,2,4]"},
      {"ReduceSum", {image}, {}, "float32[1,1,1,1]"},
      {"ReduceMax", {image, list({-1, 1})}, {{"keepdims", 0}}, "float32[1,7]"},
      {"ReduceL1", {image, list({})}, {{"noop_with_empty_axes", 1}}, "float32[1,4,7,9]"},
      {"Concat", {f32({2, 0}), f32({2, 3})}, {{"axis", -1}}, "float32[2,3]"},
      {"Pad", {image, list({1, -2, 3, 0}), {}, list({-1, 1})}, {}, "float32[1,2,7,13]"},
      {"Gather", {image, variable(int32, {2, 3})}, {{"axis", 2}}, "float32[1,4,2,3,9]"},
      {"Reshape", {image, list({-1, 0, 3})}, {}, "float32[21,4,3]"},
      {"Reshape", {f32({3, 0}), list({0, 5})}, {{"allowzero", 1}}, "float32[0,5]"},
      {"Flatten", {image}, {{"axis", 4}}, "float32[252,1]"},
      {"Flatten", {f32({})}, {{"axis", 0}}, "float32[1,1]"},
      {"Squeeze", {f32({1, 3, 1})}, {}, "float32[3]"},
      {"Squeeze", {f32({1, 3, 1}), list({-1})}, {}, "float32[1,3]"},
      {"Unsqueeze", {f32({2, 3}), list({-1, 0})}, {}, "float32[1,2,3,1]"},
      {"Transpose", {image}, {}, "float32[9,7,4,1]"},
      {"Expand", {f32({3, 1}), list({2, 1, 4})}, {}, "float32[2,3,4]"},
      {"Slice", {f32({0}), list({-1}), list({least}), {}, list({-1})}, {}, "float32[0]"},
      {"Split", {f32({7})}, {{"num_outputs", 3}}, "float32[3] float32[3] float32[1]", 3},
      {"Dropout", {f32({2})}, {}, "float32[2] bool[2]", 2},
      {"ConstantOfShape", {list({2, 0})}, {{"value", Tensor::of<std::int8_t>({1}, {1})}}, "int8[2,0]"},
      {"Constant", {}, {{"value_floats", Floats{1, 2}}}, "float32[2]"},
  };
  for (const Case& each : cases) {
    std::vector<std::string> types;
    for (const Operand& result : each.results()) types.push_back(to_string(result.type));
    CAPTURE(each.op);
    CHECK(join(types, " ") == each.expected);
  }
}

TEST_CASE("Operators refuse bad calls, and say what they found") {
  const Operand image = f32({1, 4, 7, 9});
  const Operand weights = f32({6, 4, 3, 3});
  const Operand channels = f32({4});
  const Case cases[] = {
      {"Add", {f32({2, 3}), f32({2})}, {}, "[2,3] and [2] do not broadcast"},
      {"Add", {f32({2}), variable(int64, {2})}, {}, "input 1 is int64[2]"},
      {"Sum", {variable(boolean, {2})}, {}, "input 0 is bool[2]"},
      {"Exp", {variable(int32, {2})}, {}, "needs a floating-point type"},
      {"Neg", {variable(uint8, {2})}, {}, "signed"},
      {"Clip", {image, f32({9})}, {}, "make it a scalar"},
      {"Cast", {image}, {{"to", 8}}, "element type 8 is not supported"},
      {"Cast", {image}, {{"to", (std::int64_t{1} << 32) + 1}}, "to holds 4294967297"},
      {"Conv", {image, f32({6, 3, 3, 3})}, {}, "has 4 channels"},
      {"Conv", {image, f32({5, 2, 3, 3})}, {{"group", 2}}, "5 filters"},
      {"Conv", {image, weights}, {{"group", 0}}, "group holds 0"},
      {"Conv", {image, weights, channels}, {}, "give it the shape [6]"},
      {"Conv", {image, f32({6, 4, 3})}, {}, "give it rank 4"},
      {"Conv", {image, f32({6, 4, 8, 3})}, {}, "spans 8 on axis 2"},
      {"Conv", {image, weights}, {ints("kernel_shape", {3, 2})}, "make it [3,3]"},
      {"Conv", {image, weights}, {ints("strides", {1, 0})}, "strides holds 0"},
      {"Conv", {image, weights}, {ints("dilations", {1, most})}, "or less"},
      {"Conv", {image, weights}, {ints("pads", {1, 1})}, "give it length 4"},
      {"Conv", {image, weights}, {ints("pads", {1, 1, 1, 1}), {"auto_pad", "VALID"}}, "both pads"},
      {"Conv", {image, weights}, {{"auto_pad", "SAME_UPER"}}, "did you mean \"SAME_UPPER\""},
      {"MaxPool", {f32({4, 4})}, {ints("kernel_shape", {2})}, "give it rank 3 to 5"},
      {"BatchNormalization", {image, channels, channels, channels, f32({3})}, {}, "input 4 is float32[3]"},
      {"BatchNormalization", {image, channels, channels, channels, channels}, {{"training_mode", 1}}, "training"},
      {"Dropout", {image, {}, constant(Tensor::of<bool>({}, {true}))}, {}, "training"},
      {"Gemm", {f32({2, 3}), f32({4, 3})}, {}, "3 columns and the second 4 rows"},
      {"Gemm", {f32({1, 3}), f32({3, 4}), f32({2, 4})}, {}, "larger than the product [1,4]"},
      {"MatMul", {f32({}), f32({3})}, {}, "give it rank 1 or more"},
      {"Softmax", {image}, {{"axis", 4}}, "from -4 to 3"},
      {"ReduceSum", {image, list({3, -1})}, {}, "axis 3 is named twice"},
      {"Concat", {f32({2, 3}), f32({1, 4})}, {{"axis", 0}}, "give it the shape [1,3]"},
      {"Pad", {f32({2}), list({-2, -1})}, {}, "leave nothing"},
      {"Pad", {f32({0}), list({1, 1})}, {{"mode", "edge"}}, "leave nothing"},
      {"Pad", {f32({2}), list({most, most})}, {}, "or less"},
      {"Gather", {f32({3}), list({3})}, {}, "holds 3"},
      {"Gather", {f32({3}), f32({1})}, {}, "int32 or int64"},
      {"Reshape", {image, list({5, -1})}, {}, "252 elements"},
      {"Reshape", {image, list({-1, -1})}, {}, "at most once"},
      {"Reshape", {f32({0, 2}), list({0, -1})}, {}, "beside a size of 0"},
      {"Reshape", {f32({2}), list({2, 0})}, {}, "a 0 copies"},
      {"Reshape", {image, list({1 << 30, 1 << 30, 16})}, {}, "too large"},
      {"Squeeze", {image, list({1})}, {}, "has size 4"},
      {"Transpose", {image}, {ints("perm", {0, 1, 2, 2})}, "named twice"},
      {"Expand", {f32({1}), list({-1})}, {}, "holds -1"},
      {"Slice", {image, list({0}), list({1}), {}, list({0})}, {}, "a step is 0"},
      {"Slice", {image, list({0, 0}), list({1})}, {}, "ends is [1]"},
      {"Split", {f32({4}), list({most, most, 6})}, {}, "add up to 4", 3},
      {"Split", {f32({4})}, {{"num_outputs", 3}}, "it has 2 outputs", 2},
      {"Constant", {}, {}, "it has 0 values"},
  };
  for (const Case& each : cases) {
    CAPTURE(each.op);
    CHECK_THROWS_WITH(each.results(), ContainsSubstring(each.expected));
  }
}

TEST_CASE("Operators expand into few kernels") {
  const Operand x = f32({1, 2, 3});
  const Case cases[] = {
      {"Sum", {x, x, x}, {}, "Add, Add"},
      {"Min", {x, x, x}, {}, "Min, Min"},
      {"Max", {x}, {}, ""},
      {"GlobalMaxPool", {x}, {}, "ReduceMax"},
      {"Cast", {x}, {{"to", 1}}, ""},
      {"Concat", {x}, {{"axis", 0}}, ""},
      {"Copy", {x}, {{"from", "cpu"}, {"to", "sim"}}, ""},
  };
  for (const Case& each : cases) {
    Recorder recorder;
    recorder.add(each.op, each.inputs, each.attrs, 1);
    CHECK(join(recorder.kept) == each.expected);
  }
}

TEST_CASE("Shape, Size and Constant become constants") {
  const auto elements = [](const Case& each) {
    const Tensor tensor = each.results()[0].constant;
    return Ints(tensor.values<std::int64_t>().begin(), tensor.values<std::int64_t>().end());
  };
  const Operand x = f32({2, 3, 4});
  CHECK(elements({"Shape", {x}}) == Ints{2, 3, 4});
  CHECK(elements({"Shape", {x}, {{"start", -2}, {"end", 9}}}) == Ints{3, 4});
  CHECK(elements({"Shape", {x}, {{"start", 2}, {"end", 1}}}).empty());
  CHECK(elements({"Size", {x}}) == Ints{24});
  CHECK(elements({"Constant", {}, {{"value_int", 7}}}) == Ints{7});
}

TEST_CASE("Views show the right elements of their input") {
  // The places in memory that an output reads, for an input [2,3] that lies transposed from place 10.
  const auto places = [](const char* op, Operands inputs, const Attributes& attrs = {}, std::size_t output = 0) {
    inputs.insert(inputs.begin(), f32({2, 3}));
    const Call view = call(op, inputs, attrs, output + 1);
    const std::optional<Layout> layout = view.op->view(view, output, {{1, 2}, 10});
    Ints found;
    if (!layout) return found;
    for (const Ints& index : indices_of(view.outputs[output].shape()))
      found.push_back(layout->offset + place_of(index, layout->strides));
    return found;
  };
  CHECK(places("Transpose", {}) == Ints{10, 11, 12, 13, 14, 15});
  CHECK(places("Unsqueeze", {list({1})}) == Ints{10, 12, 14, 11, 13, 15});
  CHECK(places("Reshape", {list({6})}).empty());
  CHECK(places("Expand", {list({2, 1, 1})}) == Ints{10, 12, 14, 11, 13, 15, 10, 12, 14, 11, 13, 15});
  CHECK(places("Slice", {list({1, 1}), list({most, most})}) == Ints{13, 15});
  CHECK(places("Slice", {list({most}), list({least}), list({1}), list({-2})}) == Ints{14, 10, 15, 11});
  CHECK(places("Slice", {list({-1}), list({least}), list({1}), list({least})}) == Ints{14, 15});
  CHECK(places("Slice", {list({0}), list({most}), list({1}), list({most})}) == Ints{10, 11});
  CHECK(places("Split", {list({1, 2})}, {{"axis", 1}}, 1) == Ints{12, 14, 13, 15});
}

TEST_CASE("A window resolves its padding and overhang") {
  const auto window = [](Attributes attrs) {
    attrs.set("kernel_shape", Ints{3});
    attrs.set("strides", Ints{2});
    const Window found = window_of(call("AveragePool", {f32({1, 1, 6})}, attrs));
    return Ints{found.pads_begin[0], found.pads_end[0], found.overhang[0], found.output[0]};
  };
  CHECK(window({{"auto_pad", "SAME_UPPER"}}) == Ints{0, 1, 0, 3});
  CHECK(window({{"auto_pad", "SAME_LOWER"}}) == Ints{1, 0, 0, 3});
  CHECK(window({{"auto_pad", "VALID"}}) == Ints{0, 0, 0, 2});
  CHECK(window({ints("pads", {1, 1}), {"ceil_mode", 1}}) == Ints{1, 1, 1, 4});
  CHECK(window({ints("pads", {0, 2}), {"ceil_mode", 1}}) == Ints{0, 2, 0, 3});
}

}  // namespace
}  // namespace tandem::test
