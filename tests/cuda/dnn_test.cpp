// Convolution, pooling and attention on a GPU, against the CPU in float32.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cmath>

#include "base/reals.h"
#include "base/text.h"
#include "runtime/execute/executor.h"
#include "tests/cuda/support.h"

namespace tandem::test {
namespace {

struct Mode {
  const char* name;
  Precision precision;
  DType dtype;       // Of the file's tensors.
  double tolerance;  // A few roundings of the narrowest type.

  bool is_16_bit() const { return precision == Precision::fp16 || dtype != DType::float32; }
};

Mode each_mode() {
  return GENERATE(Mode{"fp32", Precision::fp32, DType::float32, 2e-5},
                  Mode{"tf32", Precision::tf32, DType::float32, 3e-3},
                  Mode{"fp16", Precision::fp16, DType::float32, 4e-3},
                  Mode{"a float16 file", Precision::fp32, DType::float16, 4e-3},
                  Mode{"a bfloat16 file", Precision::fp32, DType::bfloat16, 3e-2});
}

// A chain of nodes over random tensors, which are named as they are made.
class Case {
 public:
  std::string input(const Shape& shape, float least = -1, float most = 1) {
    inputs_.push_back(random_floats(shape, random_, least, most));
    return file_.inputs.emplace_back(float_input(concat("x", inputs_.size()), shape)).name;
  }

  std::string constant(const Shape& shape, float least = -1, float most = 1) {
    const std::string name = concat("c", file_.constants.size());
    return file_.constants.emplace_back(name, random_floats(shape, random_, least, most)).first;
  }

  // Scaled so that a sum stays near 1, where an activation bends.
  std::string filter(const Shape& shape) {
    const float most = 2 / std::sqrt(static_cast<float>(row_major(shape)[0]));
    return constant(shape, -most, most);
  }

  // A file cannot name an internal operator, so Sum holds its place until the graph is built.
  std::string add(const std::string& op, std::vector<std::string> inputs, const Attributes& attrs = {}) {
    const std::string name = concat(op, file_.nodes.size());
    const bool internal = find_operator(op)->internal;
    if (internal) internal_[name] = {find_operator(op), complete_attributes(*find_operator(op), attrs)};
    file_.nodes.push_back({name, internal ? "Sum" : op, std::move(inputs), internal ? Attributes() : attrs});
    file_.outputs = {name};
    return name;
  }

  // Compares the result with the CPU's, and returns the operators that cuDNN computes.
  std::vector<std::string> check(const Mode& mode) const {
    INFO(mode.name);
    const Options options{.device = gpu_, .threads = 1, .precision = mode.precision};
    const Graph graph = build(mode.dtype);
    std::vector<Tensor> inputs;
    for (const Tensor& input : inputs_) inputs.push_back(convert_reals(input, mode.dtype));
    const auto program = std::make_shared<const Program>(graph, options);  // Planned once, as engines may compile.
    std::vector<Tensor> outputs(1);
    Executor(program).run(inputs, outputs);
    const Tensor actual = convert_reals(outputs[0], DType::float32);
    const Tensor expected = run_once(build(DType::float32), {.threads = 1, .fuse = false}, inputs_).at(0);
    CHECK(error_between(actual, expected) <= mode.tolerance);

    std::vector<std::string> computed;
    for (const PlannedKernel& kernel : program->fixed_plan()->plan.kernels) {
      if (!kernel.name.starts_with("cudnn:")) continue;
      for (const int node : kernel.nodes) computed.push_back(graph.nodes[node].op->name);
    }
    return computed;
  }

 private:
  Graph build(DType dtype) const {
    GraphBuilder file = file_;
    for (InputSpec& input : file.inputs) input.dtype = dtype;
    for (auto& [name, tensor] : file.constants) tensor = convert_reals(tensor, dtype);
    Graph graph = file.build();
    for (Node& node : graph.nodes) {
      if (internal_.contains(node.name)) std::tie(node.op, node.attrs) = internal_.at(node.name);
    }
    return graph;
  }

  DeviceId gpu_ = gpus(1).back();  // It may skip the test, which cannot be done within a CHECK.
  std::mt19937 random_;
  GraphBuilder file_;
  std::vector<Tensor> inputs_;
  std::map<std::string, std::pair<const Operator*, Attributes>> internal_;
};

using Ops = std::vector<std::string>;

}  // namespace

TEST_CASE("cuDNN computes convolutions of every geometry, with their bias", "[cuda]") {
  struct Geometry {
    Shape input;
    Shape filter;
    Attributes attrs;
  };
  const Mode mode = each_mode();
  for (const auto& [input, filter, attrs] :
       std::vector<Geometry>{{{2, 3, 9, 7}, {5, 3, 3, 2}, {}},
                             {{1, 16, 5, 5}, {8, 16, 1, 1}, {{"strides", Ints{2, 1}}}},
                             {{3, 8, 1, 1}, {1, 8, 1, 1}, {}},
                             {{1, 1, 6, 5}, {4, 1, 3, 3}, {{"pads", Ints{0, 2, 1, 0}}}},
                             {{1, 8, 11, 9}, {8, 8, 3, 3}, {{"dilations", Ints{2, 3}}, {"pads", Ints{2, 3, 2, 3}}}},
                             {{2, 6, 7, 7}, {9, 2, 3, 3}, {{"group", std::int64_t{3}}}},
                             {{2, 8, 8, 6},
                              {8, 1, 3, 3},
                              {{"group", std::int64_t{8}}, {"strides", Ints{2, 2}}, {"auto_pad", "SAME_UPPER"}}},
                             {{1, 3, 5, 6}, {6, 1, 2, 3}, {{"group", std::int64_t{3}}}},
                             {{2, 5, 13}, {7, 5, 4}, {{"pads", Ints{2, 1}}, {"strides", Ints{3}}}},
                             {{1, 4, 9}, {4, 1, 3}, {{"group", std::int64_t{4}}}},
                             {{1, 4, 4, 5, 6}, {3, 4, 2, 3, 2}, {{"pads", Ints{1, 0, 1, 0, 1, 1}}}}}) {
    CAPTURE(input, filter);
    Case test;
    test.add("Conv", {test.input(input), test.filter(filter), test.constant({filter[0]})}, attrs);
    CHECK(test.check(mode) == Ops{"Conv"});
  }
}

TEST_CASE("cuDNN takes a filter and a bias that are known only at run time", "[cuda]") {
  Case test;
  test.add("Relu", {test.add("Conv", {test.input({2, 3, 6, 5}), test.input({4, 3, 3, 2}), test.input({4})})});
  CHECK(test.check(each_mode()) == Ops{"Conv"});
}

TEST_CASE("A convolution keeps all of its epilogue that cuDNN has an engine for", "[cuda]") {
  const Mode mode = each_mode();
  const std::int64_t groups = GENERATE(1, 8);
  for (const std::string activation : {"Relu", "LeakyRelu", "Clip", "Sigmoid", "Tanh", "HardSwish"}) {
    CAPTURE(groups, activation);
    Case test;
    const std::string x = test.add("Conv", {test.input({2, 3, 5, 7}), test.filter({8, 3, 1, 1})});
    std::string y =
        test.add("Conv", {x, test.filter({8, 8 / groups, 3, 3})}, {{"pads", Ints(4, 1)}, {"group", groups}});
    y = test.add("BatchNormalization",
                 {y, test.constant({8}), test.constant({8}), test.constant({8}), test.constant({8}, 0.5, 2)});
    y = test.add("Add", {groups == 1 ? x : test.add("Conv", {x, test.filter({8, 8, 1, 1})}), y});
    test.add(activation, activation == "Clip" ? Ops{y, test.constant({}, 0, 0), test.constant({}, 1, 1)} : Ops{y});
    const Ops computed = test.check(mode);
    CHECK(std::ranges::count(computed, "BatchNormalization") == 1);
    if (activation == "Relu" && groups == 1) CHECK(computed == Ops{"Conv", "Conv", "BatchNormalization", "Add"});
  }
}

TEST_CASE("Pools agree with the CPU in both layouts, on cuDNN where it means the same", "[cuda]") {
  struct Pool {
    const char* op;
    Attributes attrs;
    bool suits_cudnn;
  };
  const Mode mode = each_mode();
  const std::int64_t yes = 1;
  const Ints pads{1, 1, 1, 1};
  for (Pool pool : std::vector<Pool>{{"MaxPool", {{"pads", pads}}, true},
                                     {"MaxPool", {{"dilations", Ints{2, 1}}}, false},
                                     {"AveragePool", {{"pads", pads}}, true},
                                     {"AveragePool", {{"pads", pads}, {"count_include_pad", yes}}, true},
                                     {"AveragePool", {{"ceil_mode", yes}, {"count_include_pad", yes}}, false}}) {
    CAPTURE(pool.op, pool.attrs.entries().size());
    pool.attrs.set("kernel_shape", Ints{3, 2});
    pool.attrs.set("strides", Ints{2, 2});
    Case test;
    // All is negative, so that padding with zeros would show.
    test.add(pool.op, {test.add("Conv", {test.input({2, 2, 8, 7}, -1, -0.5), test.constant({5, 2, 1, 1}, 0.5, 1)})},
             pool.attrs);
    CHECK(std::ranges::count(test.check(mode), pool.op) == (pool.suits_cudnn ? 1 : 0));
  }
}

TEST_CASE("Pools that round up, or have one or three axes, agree with the CPU", "[cuda]") {
  const Mode mode = each_mode();
  for (const char* op : {"MaxPool", "AveragePool"}) {
    for (const Shape& shape : {Shape{2, 3, 8}, Shape{1, 8, 6, 7}, Shape{1, 4, 4, 5, 6}}) {
      CAPTURE(op, shape);
      const std::size_t axes = shape.size() - 2;
      Shape filter(shape.size(), 1);
      filter[0] = filter[1] = shape[1];
      Case test;
      test.add(op, {test.add("Conv", {test.input(shape), test.filter(filter)})},
               {{"kernel_shape", Ints(axes, 3)}, {"strides", Ints(axes, 2)}, {"ceil_mode", std::int64_t{1}}});
      test.check(mode);
    }
  }
}

TEST_CASE("Attention is one kernel of cuDNN's in the 16-bit types", "[cuda]") {
  const Mode mode = each_mode();
  for (const Shape& mask : {Shape{}, Shape{2, 1, 1, 7}, Shape{5, 7}, Shape{1, 3, 5, 7}}) {
    CAPTURE(mask);
    Case test;
    const std::string queries = test.add("Transpose", {test.input({2, 5, 3, 16})}, {{"perm", Ints{0, 2, 1, 3}}});
    Ops operands{queries, test.input({2, 3, 7, 16}), test.constant({2, 3, 7, 8})};
    if (!mask.empty()) operands.push_back(mask.size() == 2 ? test.constant(mask, -4, 0) : test.input(mask, -4, 0));
    test.add("DotProductAttention", operands, {{"scale", 0.75F}});
    CHECK(test.check(mode) == (mode.is_16_bit() ? Ops{"DotProductAttention"} : Ops()));
  }
}

}  // namespace tandem::test
