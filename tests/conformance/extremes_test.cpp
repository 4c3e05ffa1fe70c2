// Each family of kernels with each epilogue, on inputs that hold NaN and both infinities. The expected values are those
// of the operators one by one in float64, which shares no kernel with the others.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include "tests/conformance/typed_model.h"

namespace tandem::test {
namespace {

using Names = std::vector<std::string>;
using Layer = std::function<std::string(TypedModel&, const std::string& x)>;

struct Family {
  std::string cpu_kernel;
  Shape input;
  Shape output;
  Layer add;
};

Layer convolution(const Shape& filters, const Attributes& attrs = {}, const char* op = "Conv") {
  return [=](TypedModel& model, const std::string& x) { return model.add(op, {x, model.weights(filters)}, attrs); };
}

Layer plain(const char* op, const Attributes& attrs = {}) {
  return [=](TypedModel& model, const std::string& x) { return model.add(op, {x}, attrs); };
}

Layer with_row(const char* op, std::int64_t length) {
  return [=](TypedModel& model, const std::string& x) { return model.add(op, {x, model.weights({length})}); };
}

std::string batch_normalization(TypedModel& model, const std::string& x) {
  return model.add("BatchNormalization", {x, model.weights({16}), model.weights({16}), model.weights({16}),
                                          model.constant({16}, std::vector(16, 0.25))});
}

std::vector<Family> families() {
  const Ints ones(4, 1);
  const auto gemm = [](TypedModel& model, const std::string& x) {
    return model.add("Gemm", {x, model.weights({24, 19}), model.weights({19})});
  };
  const auto by_input = [](TypedModel& model, const std::string& x) {
    return model.add("MatMul", {x, model.input({2, 24, 19}, model.draw({2, 24, 19}))});
  };
  const auto attention = [](TypedModel& model, const std::string& x) {
    const auto other = [&] { return model.input({1, 2, 16, 16}, model.draw({1, 2, 16, 16})); };
    const std::string scores = model.add("MatMul", {x, other()});
    return model.add("MatMul", {model.add("Softmax", {scores}), other()});
  };
  const auto joined = [](TypedModel& model, const std::string& x) {
    return batch_normalization(model, model.add("Concat", {x}, {{"axis", 1}}));
  };
  return {
      {"tiled:product", {7, 24}, {7, 19}, gemm},
      {"tiled:product", {1, 16, 3, 3}, {1, 19, 3, 3}, convolution({19, 16, 1, 1})},
      {"tiled:winograd", {1, 16, 14, 14}, {1, 16, 14, 14}, convolution({16, 16, 3, 3}, {{"pads", ones}})},
      {"tiled:rows", {1, 3, 9, 9}, {1, 16, 7, 7}, convolution({16, 3, 3, 3})},
      {"tiled:rows", {1, 16, 9, 9}, {1, 16, 9, 9}, convolution({16, 1, 3, 3}, {{"pads", ones}, {"group", 16}})},
      {"tiled:rows", {1, 16, 6, 6}, {1, 16, 5, 5}, plain("MaxPool", {{"kernel_shape", Ints{2, 2}}})},
      {"tiled:gathered", {1, 32, 4, 4}, {1, 256, 2, 2}, convolution({256, 32, 2, 2}, {{"strides", Ints{2, 2}}})},
      {"tiled:attention", {1, 2, 16, 16}, {1, 2, 16, 16}, attention},
      {"tiled:softmax", {7, 19}, {7, 19}, plain("Softmax")},
      {"tiled:normalize", {7, 19}, {7, 19}, with_row("LayerNormalization", 19)},
      {"tiled:normalize", {7, 19}, {7, 19}, with_row("RMSNormalization", 19)},
      {"", {7, 16, 1, 1}, {7, 16, 1, 1}, joined},
      {"onednn:conv", {1, 2, 40}, {1, 16, 36}, convolution({16, 2, 5})},
      {"onednn:conv", {1, 8, 7, 7}, {1, 12, 5, 5}, convolution({12, 4, 3, 3}, {{"group", 2}})},
      {"onednn:deconv",
       {1, 8, 4, 4},
       {1, 6, 9, 9},
       convolution({8, 6, 3, 3}, {{"strides", Ints{2, 2}}}, "ConvTranspose")},
      {"onednn:matmul", {2, 7, 24}, {2, 7, 19}, by_input},
      {"", {1, 16, 6, 6}, {1, 16, 5, 5}, plain("AveragePool", {{"kernel_shape", Ints{2, 2}}})},
      {"portable:elementwise", {7, 19}, {7, 19}, plain("Neg")},
  };
}

std::vector<Layer> epilogues(const Shape& shape) {
  std::vector<Layer> layers;
  for (const char* op : {"Identity", "Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Gelu"}) {
    layers.push_back(plain(op));
  }
  layers.push_back(plain("LeakyRelu", {{"alpha", 0.0F}}));
  layers.emplace_back(
      [](TypedModel& model, const std::string& x) { return model.add("Clip", {x, model.scalar(0), model.scalar(6)}); });
  layers.emplace_back(
      [](TypedModel& model, const std::string& x) { return model.add("Mul", {x, model.add("Sigmoid", {x})}); });
  layers.emplace_back([shape](TypedModel& model, const std::string& x) {
    std::vector<double> residual = model.draw(shape);
    residual[residual.size() / 3] = NAN;
    residual[residual.size() / 3 + 1] = -INFINITY;
    return model.add("Relu", {model.add("Add", {x, model.input(shape, residual)})});
  });
  return layers;
}

// One output for each epilogue. The extremes are in different rows, and far apart in an image.
TypedModel with_each_epilogue(const Family& family, DType dtype) {
  TypedModel model(dtype);
  std::vector<double> values = model.draw(family.input);
  values.front() = NAN;
  values[values.size() / 2 + values.size() / family.input[1] / 2] = INFINITY;
  values.back() = -INFINITY;
  const std::string x = model.input(family.input, values);
  for (const Layer& epilogue : epilogues(family.output))
    model.file.outputs.push_back(epilogue(model, family.add(model, x)));
  return model;
}

TEST_CASE("each kernel with each epilogue gives NaN and infinity where the unfused operators do", "[conformance]") {
  const std::vector<Subject> devices = distinct_subjects();
  for (const Family& family : families()) {
    const std::vector<Tensor> expected = with_each_epilogue(family, DType::float64).run({.threads = 1, .fuse = false});
    const std::vector<double> bare = doubles_of(expected.front());
    CAPTURE(family.cpu_kernel, family.input);
    REQUIRE(std::ranges::any_of(bare, [](double x) { return std::isnan(x); }));
    REQUIRE(std::ranges::any_of(bare, [](double x) { return std::isfinite(x); }));
    for (const DType dtype : {DType::float32, DType::float16, DType::bfloat16}) {
      const TypedModel model = with_each_epilogue(family, dtype);
      const Plan plan = Compiler(model.file.build(), {.threads = 1}).plan_from_host();
      CHECK(std::ranges::any_of(plan.kernels, [&](const auto& it) { return it.name.starts_with(family.cpu_kernel); }));
      for (const Subject& subject : devices) {
        const std::vector<Tensor> actual = model.run(options_on(subject));
        for (std::size_t index = 0; index < actual.size(); ++index) {
          INFO(concat(dtype, ' ', model.file.outputs[index], " on ", subject.id));
          CHECK(worst_difference(actual[index], doubles_of(expected[index])) <= tolerance_for(dtype));
        }
      }
    }
  }
}

TEST_CASE("a Gemm's addend does not count when beta is 0, even if it is NaN", "[conformance]") {
  const Subject subject = GENERATE(from_range(distinct_subjects()));
  for (const Shape& shape : {Shape{32}, Shape{16, 32}}) {
    TypedModel model(DType::float32);
    const std::string addend = model.constant(shape, std::vector<double>(TensorType{.shape = shape}.count(), NAN));
    const Names factors{model.input({16, 8}, std::vector(128, 1.0)), model.constant({8, 32}, std::vector(256, 2.0))};
    model.file.outputs = {model.add("Gemm", {factors[0], factors[1], addend}, {{"beta", 0.0F}})};
    CHECK(worst_difference(model.run(options_on(subject))[0], std::vector(512, 16.0)) == 0);
  }
}

}  // namespace
}  // namespace tandem::test
