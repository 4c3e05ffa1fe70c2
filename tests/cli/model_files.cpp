#include "tests/cli/model_files.h"

#include "formats/files/raw_bytes.h"
#include "tests/support/tvm_files.h"

#ifdef TANDEM_WITH_ONNX
#include <onnx/defs/parser.h>
#endif

namespace tandem::test {

ModelFiles::ModelFiles() {
  std::filesystem::create_directory(at(""));
  const Tensor x = Tensor::of<float>({2}, {1, 2});
  const Tensor w = Tensor::of<float>({2}, {10, 20});
  save_tensor(at("x.npy"), x);
  const auto add = [&](const Words& files, const std::string& model, const Words& options = {},
                       const std::string& input = "x.npy") {
    Words command{"run", model, "--input", at(input)};
    command.insert(command.end(), options.begin(), options.end());
    for (const std::string& file : files) uses_.push_back({file, command});
  };

  const std::string graph = put("graph.json", R"({
    "format": "tandem-graph", "version": 1, "opset": 21, "weights": "w.safetensors",
    "inputs": [{"name": "x", "dtype": "float32", "shape": [2]}],
    "nodes": [{"name": "y", "op": "Add", "inputs": ["x", "w"], "device_type": "cpu"}],
    "outputs": ["y"]})");
  const std::string header = R"({"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}})";
  put("w.safetensors", concat(little_endian(header.size(), 8), header, bytes_of(w)));
  const std::string costs = put("costs.json", R"({
    "format": "tandem-costs", "version": 1,
    "devices": {"cpu": {"launch_us": 2}}})");
  add({"graph.json", "w.safetensors", "x.npy", "costs.json"}, graph, {"--costs", costs, "--place", "auto"});

  const std::string tvm =
      tvm_graph({{"x", "", {}, {{{2}, 0}}}, {"w", "", {}, {{{2}, 1}}}, {"y", "add_flat", {0, 1}, {{{2}, 2}}}}, {2});
  const std::string params = tvm_params({{"w", w}});
  const std::string library = read_text(tvm_library("llvm"));
  add({"tvm.json", "tvm.params", "tvm.so"}, put("tvm.json", tvm),
      {"--params", put("tvm.params", params), "--lib", put("tvm.so", library)});
  add({"tvm.tar"}, put("tvm.tar", tar_of({{"mod.json", tvm}, {"mod.params", params}, {"mod.so", library}})));

#ifdef TANDEM_WITH_ONNX
  onnx::TensorProto input;
  input.set_data_type(onnx::TensorProto::FLOAT);
  input.add_dims(2);
  input.set_raw_data(std::string(bytes_of(x)));
  put("x.pb", input.SerializeAsString());
  put("w.data", std::string(bytes_of(w)));
  add({"model.onnx", "w.data", "x.pb"}, put("model.onnx", onnx_with_data_at("w.data")), {}, "x.pb");
#endif
}

std::string ModelFiles::put(const std::string& name, const std::string& content) const {
  std::filesystem::remove(at(name));
  return write(at(name), content);
}

const Words& ModelFiles::command_for(const std::string& file) const {
  const auto use = std::ranges::find(uses_, file, &Use::file);
  REQUIRE(use != uses_.end());
  return use->command;
}

#ifdef TANDEM_WITH_ONNX

std::string onnx_bytes(const std::string& graph) {
  const std::string text = R"(<ir_version: 8, opset_import: ["": 18]> g )" + graph;
  onnx::ModelProto model;
  const auto status = onnx::OnnxParser::Parse(model, text.c_str());
  INFO(status.ErrorMessage());
  REQUIRE(status.IsOK());
  return model.SerializeAsString();
}

std::string onnx_with_data_at(const std::string& location) {
  onnx::ModelProto model;
  REQUIRE(model.ParseFromString(
      onnx_bytes(R"((float[2] x) => (float[2] y) <float[2] w = ["location": "?"]> { y = Add(x, w) })")));
  model.mutable_graph()->mutable_initializer(0)->mutable_external_data(0)->set_value(location);
  return model.SerializeAsString();
}

#endif

}  // namespace tandem::test
