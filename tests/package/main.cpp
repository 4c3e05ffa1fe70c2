// A user's program, built with the system's compiler against the installed package.

#include <tandem/tandem.h>

#include <algorithm>
#include <cmath>
#include <iostream>
#include <stdexcept>

namespace {

const char* verdict(const tandem::Tensor& actual, const std::string& expected) {
  const auto near = [](float a, float b) { return std::abs(a - b) < 1e-4F; };
  const tandem::Tensor wanted = tandem::load_tensor(expected);
  return std::ranges::equal(actual.values<float>(), wanted.values<float>(), near) ? "right" : "wrong";
}

void run_files(const std::string& digits, const std::string& onnx) {
  tandem::SessionPool pool(tandem::Model::load(digits + "/model.json", {.remap = {tandem::Remap::parse("cuda=sim")}}));
  const auto classes = pool.run({{"images", tandem::load_tensor(digits + "/images.npy")}});
  std::cout << "digits are " << verdict(classes[0], digits + "/probabilities.npy") << '\n';

  const auto model = tandem::Model::load(onnx + "/model.onnx");
  const std::string data = onnx + "/test_data_set_0/";
  const auto outputs = tandem::Session(model).run({{model.inputs()[0].name, tandem::load_tensor(data + "input_0.pb")}});
  std::cout << "ONNX is " << verdict(outputs[0], data + "output_0.pb") << '\n';
}

void throw_both_ways() {
  try {
    tandem::Model::load("absent.onnx");
  } catch (const tandem::Error&) {
    std::cout << "caught an Error, and " << std::uncaught_exceptions() << " are uncaught\n";
  }

  const tandem::CustomOperator twice{
      .name = "Twice",
      .infer = [](auto inputs, auto&) { return std::vector{inputs[0]}; },
      .run =
          [](std::span<const tandem::Tensor> inputs, std::span<const tandem::Tensor> outputs, auto&) {
            if (inputs[0].values<float>()[0] < 0) throw std::runtime_error("out of ideas");
            outputs[0].values<float>()[0] = 2 * inputs[0].values<float>()[0];
          }};
  constexpr const char* graph = R"({"format": "tandem-graph", "version": 1, "opset": 21, "outputs": ["y"],
      "inputs": [{"name": "x", "dtype": "float32", "shape": [1]}], "nodes": [{"name": "y", "op": "Twice", "inputs": ["x"]}]})";
  tandem::Session session(tandem::Model::from_memory(graph, {}, {.operators = {twice}}));
  try {
    session.run({{"x", tandem::Tensor::of<float>({1}, {-1})}});
  } catch (const tandem::Error& error) {
    if (error.cause().find("out of ideas") != std::string::npos) std::cout << "caught our own, as: out of ideas\n";
  }
  const auto outputs = session.run({{"x", tandem::Tensor::of<float>({1}, {21})}});
  std::cout << "the caller's operator gave " << outputs[0].values<float>()[0] << '\n';
}

}  // namespace

int main(int, char** argv) {
  run_files(argv[1], argv[2]);
  throw_both_ways();
}
