#include "tests/cli/support.h"

namespace tandem::test {

TEST_CASE("check names the first node that differs") {
  // Unfused, a huge bias swallows the product before the mean takes the bias away. Folded, the two cancel first.
  const Scratch scratch;
  const std::string model = write_model(scratch, R"(
    "inputs": [{"name": "x", "dtype": "float32", "shape": [1, 1, 256, 256]}],
    "constants": [{"name": "w", "dtype": "float32", "shape": [1, 1, 1, 1], "values": [1]},
                  {"name": "huge", "dtype": "float32", "shape": [1], "values": [1e10]},
                  {"name": "one", "dtype": "float32", "shape": [1], "values": [1]}],
    "nodes": [{"name": "conv", "op": "Conv", "inputs": ["x", "w", "huge"]},
              {"name": "norm", "op": "BatchNormalization", "inputs": ["conv", "one", "one", "huge", "one"]},
              {"name": "later", "op": "Softmax", "inputs": ["norm"]}],
    "outputs": ["later"])");
  const Outcome outcome = call({"check", model});
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.out, ContainsSubstring("differs is \"norm\"") && ContainsSubstring("fuses \"conv\", \"norm\""));
  CHECK_THAT(result_of({"check", model, "--no-fuse"}), ContainsSubstring("agree"));
}

TEST_CASE("check allows a quantised value one step, and finds a wrong node after it") {
  // Half of the results are ties, which the integer kernel and the reals round differently.
  const Scratch scratch;
  const std::string layers = R"(
    "inputs": [{"name": "x", "dtype": "float32", "shape": [1, 1, 64, 64]}],
    "constants": [{"name": "w", "dtype": "int8", "shape": [1, 1, 1, 1], "values": [3]},
                  {"name": "s", "dtype": "float32", "shape": [], "values": [0.007]},
                  {"name": "t", "dtype": "float32", "shape": [], "values": [0.3]},
                  {"name": "u", "dtype": "float32", "shape": [], "values": [0.0126]},
                  {"name": "v", "dtype": "float32", "shape": [1, 1, 1, 1], "values": [1]},
                  {"name": "huge", "dtype": "float32", "shape": [1], "values": [1e10]},
                  {"name": "one", "dtype": "float32", "shape": [1], "values": [1]}],
    "nodes": [{"name": "q", "op": "QuantizeLinear", "inputs": ["x", "s"]},
              {"name": "a", "op": "DequantizeLinear", "inputs": ["q", "s"]},
              {"name": "b", "op": "DequantizeLinear", "inputs": ["w", "t"]},
              {"name": "c", "op": "Conv", "inputs": ["a", "b"]},
              {"name": "r", "op": "QuantizeLinear", "inputs": ["c", "u"]},
              {"name": "y", "op": "DequantizeLinear", "inputs": ["r", "u"]},
              {"name": "conv", "op": "Conv", "inputs": ["y", "v", "huge"]},
              {"name": "norm", "op": "BatchNormalization", "inputs": ["conv", "one", "one", "huge", "one"]}],)";
  CHECK_THAT(result_of({"check", write_model(scratch, layers + R"("outputs": ["y"])")}), ContainsSubstring("agree"));
  CHECK_THAT(call({"check", write_model(scratch, layers + R"("outputs": ["norm"])")}).out,
             ContainsSubstring("differs is \"norm\""));
}

TEST_CASE("check takes NaN to equal NaN") {
  const Scratch scratch;
  const std::string model = write_model(scratch, R"("inputs": [{"name": "x", "dtype": "float32", "shape": [3]}],
    "nodes": [{"name": "y", "op": "Log", "inputs": ["x"]}], "outputs": ["y"])");
  const std::string input = write_tensor(scratch, "x.npy", Tensor::of<float>({3}, {-1, 0, 2}));
  CHECK_THAT(result_of({"check", model, "--device", "sim", "--input", input}), ContainsSubstring("agree"));
}

}  // namespace tandem::test
