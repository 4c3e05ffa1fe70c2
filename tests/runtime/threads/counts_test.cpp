// Each family of the CPU's kernels, at batch 1 and at a size that it shares among many threads.

#include <catch2/catch_test_macros.hpp>

#include "tests/conformance/typed_model.h"
#include "tests/runtime/quantized/support.h"

namespace tandem::test {
namespace {

// Every node is an output, and takes fresh operands, so that no rounding is amplified by a later one.
class Assortment : public TypedModel {
 public:
  Assortment() : TypedModel(DType::float32) {}

  std::string any(const Shape& shape) { return given(random_floats(shape, draw_.random)); }
  std::string fixed(const Shape& shape) { return constant(random_floats(shape, draw_.random, -0.25, 0.25)); }
  Tensor codes(const Shape& shape) { return draw_.codes(DType::uint8, shape); }

  std::string given(const Tensor& tensor) {
    inputs.push_back(tensor);
    return file.inputs.emplace_back(input_like(concat("input", inputs.size()), tensor)).name;
  }

  void output(const std::string& op, std::vector<std::string> operands, Attributes attrs = {}) {
    file.outputs.push_back(add(op, std::move(operands), std::move(attrs)));
  }

 private:
  Draw draw_{1};
};

void add_windows(Assortment& model) {
  const Ints ones(4, 1);
  const Ints twos(2, 2);
  const std::string image = model.any({1, 40, 29, 31});
  const std::string stem = model.add("Conv", {model.any({1, 3, 101, 67}), model.fixed({24, 3, 3, 3})});
  model.output("Conv", {stem, model.fixed({24, 1, 3, 3})}, {{"group", 24}, {"pads", ones}});
  model.output("Conv", {image, model.fixed({100, 40, 1, 1})});
  model.output("Conv", {image, model.fixed({48, 40, 3, 3})}, {{"pads", ones}});
  model.output("Conv", {image, model.fixed({260, 40, 2, 2})}, {{"strides", twos}});
  model.output("Conv", {image, model.fixed({20, 10, 3, 3})}, {{"group", 4}});
  model.output("ConvTranspose", {image, model.fixed({40, 8, 2, 2})}, {{"strides", twos}});
  model.output("MaxPool", {image}, {{"kernel_shape", twos}});
  model.output("AveragePool", {image}, {{"kernel_shape", twos}});
  model.output("GlobalAveragePool", {model.add("Conv", {image, model.fixed({75, 40, 1, 1})})});
  const std::string sound = model.any({1, 32, 701});
  model.output("Conv", {sound, model.fixed({40, 32, 3})}, {{"dilations", Ints{2}}});
  model.output("Conv", {sound, model.fixed({32, 1, 31})}, {{"group", 32}});
  model.output("ConvTranspose", {sound, model.fixed({32, 16, 4})}, {{"strides", Ints{2}}});
}

void add_rows(Assortment& model) {
  const std::string rows = model.any({131, 300});
  model.output("MatMul", {rows, model.fixed({300, 100})});
  model.output("MatMul", {rows, model.any({300, 70})});
  model.output("MatMul", {model.any({1, 500}), model.fixed({500, 300})});
  model.output("LayerNormalization", {rows, model.fixed({300})});
  for (const char* op : {"Softmax", "Erf", "Transpose", "ReduceSumSquare"}) model.output(op, {rows});
  const std::string heads = model.any({1, 3, 101, 32});
  model.output("Attention", {heads, heads, heads});
  model.output("Attention", {heads, heads, heads}, {{"is_causal", 1}});
  const std::string cache = model.any({1, 2, 1100, 32});
  model.output("Attention", {model.any({1, 8, 1, 32}), cache, cache});
}

void add_quantized(Assortment& model) {
  model.output("ConvInteger", {model.given(model.codes({1, 32, 15, 15})), model.constant(model.codes({70, 32, 3, 3}))});
  model.output("MatMulInteger", {model.given(model.codes({67, 256})), model.constant(model.codes({256, 150}))});
  const std::string blocks = model.constant(model.codes({300, 8, 16}));
  const std::string scales = model.fixed({300 * 8});
  for (const std::int64_t level : {0, 4}) {
    for (const std::int64_t rows : {3, 67}) {
      model.output("com.microsoft.MatMulNBits", {model.any({rows, 256}), blocks, scales},
                   {{"K", 256}, {"N", 300}, {"bits", 4}, {"block_size", 32}, {"accuracy_level", level}});
    }
  }
}

TEST_CASE("the number of threads changes only the rounding of reals", "[threads]") {
  Assortment model;
  add_windows(model);
  add_rows(model);
  add_quantized(model);
  const std::vector<Tensor> expected = model.run({.threads = 1});
  for (const int threads : {7, 16, 64}) {
    const std::vector<Tensor> actual = model.run({.threads = threads});
    for (std::size_t index = 0; index < expected.size(); ++index) {
      CAPTURE(threads, model.file.outputs[index]);
      const Tensor& wanted = expected[index];
      if (wanted.dtype() == DType::float32) {
        CHECK(error_between(actual[index], wanted) <= 1e-5);
      } else {
        CHECK(std::equal(wanted.data(), wanted.data() + wanted.bytes(), actual[index].data()));
      }
    }
  }
}

}  // namespace
}  // namespace tandem::test
