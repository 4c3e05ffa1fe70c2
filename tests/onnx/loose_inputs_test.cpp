// Files that declare their inputs loosely, through the public API.

#include <onnx/defs/parser.h>
#include <tandem/model.h>
#include <tandem/session_pool.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "formats/model_file.h"
#include "formats/onnx/tensor_proto.h"
#include "tests/onnx/cases.h"
#include "tests/support/harness.h"

namespace tandem::test {
namespace {

using Catch::Matchers::ContainsSubstring;

onnx::ModelProto model_of(const std::string& graph) {
  onnx::ModelProto proto;
  const std::string text = "<ir_version: 10, opset_import: [\"\": 18]>\n" + graph;
  const auto status = onnx::OnnxParser::Parse(proto, text.c_str());
  if (!status.IsOK()) FAIL(status.ErrorMessage());
  return proto;
}

TEST_CASE("a name for two lengths, an input without a rank, and a default that is replaced") {
  const OnnxCase test = GENERATE(from_range(OnnxCase::all_in(data_folder() + "/loose")));
  const DeviceId device = GENERATE(host_device, sim0);
  CAPTURE(test.name());
  std::map<std::string, Tensor> inputs;
  for (const auto& file : std::filesystem::directory_iterator(test.folder / "test_data_set_0")) {
    onnx::TensorProto proto;
    if (!file.path().filename().string().starts_with("input")) continue;
    REQUIRE(proto.ParseFromString(read_text(file.path())));
    const std::string name = proto.name();
    inputs[name] = TensorProtoReader(ModelSource{}).take(proto);
  }
  const Model model = Model::load(test.model(), {.device = device});
  CHECK(difference(Session(model).run(inputs), test.outputs(), {1e-3, 1e-5}) == no_difference);
}

TEST_CASE("an optional input stays folded while it is not given") {
  const std::string bytes = model_of(R"(g (float[2] x, float[2] w, int64[n] shape) => (float y)
      <float[2] w = {1, 2}, int64[1] shape = {2}> { twice = Add(w, w)
                                                    sum = Add(x, twice)
                                                    y = Reshape(sum, shape) })")
                                .SerializeAsString();
  const Model model = Model::from_memory(bytes, {}, {.device = GENERATE(host_device, sim0)});
  REQUIRE(model.inputs().size() == 1);
  REQUIRE(model.optional_inputs().size() == 2);
  CHECK(model.plan().nodes.front().reason == "folded");

  SessionPool pool(model);
  const Tensor x = Tensor::of<float>({2}, {10, 20});
  for (int round = 0; round < 2; ++round) {
    CHECK(floats_of(pool.run({{"x", x}}).at(0)) == std::vector<float>{12, 24});
    CHECK(floats_of(pool.run({{"x", x}, {"w", Tensor::of<float>({2}, {5, 6})}}).at(0)) == std::vector<float>{20, 32});
    CHECK(pool.run({{"x", x}, {"shape", Tensor::of({2}, Ints{2, 1})}}).at(0).shape() == Shape{2, 1});
  }
  CHECK_THAT(error_from([&] { pool.run({{"x", x}, {"w", Tensor::of<float>({1}, {5})}}); }).what(),
             ContainsSubstring("input \"w\": its shape is [1], but the model takes float32[2]"));
}

TEST_CASE("runs with and without an optional input take turns within a budget that holds one of them") {
  const std::string bytes = model_of(R"(g (float[n,256] x, float[1] scale) => (float y)
      <float[1] scale = {2}, int64[2] size = {256, 256}> { ones = ConstantOfShape<value = float[1] {1}>(size)
                                                          w = Mul(ones, scale)
                                                          y = MatMul(x, w) })")
                                .SerializeAsString();
  Session session(Model::from_memory(bytes, {}, {.device = sim0, .budgets = {{sim0, 600'000}}}));
  const Tensor x = Tensor::of({1, 256}, std::vector<float>(256, 1));
  for (int round = 0; round < 2; ++round) {
    CHECK(floats_of(session.run({{"x", x}}).at(0)).at(0) == 512);
    CHECK(floats_of(session.run({{"x", x}, {"scale", Tensor::of<float>({1}, {3})}}).at(0)).at(0) == 768);
  }
}

TEST_CASE("an input without a rank takes another rank in each run, also after it is compiled") {
  onnx::ModelProto proto = model_of("g (float[2] x) => (float y) { y = Neg(x) }");
  proto.mutable_graph()->mutable_input(0)->mutable_type()->mutable_tensor_type()->clear_shape();
  const Scratch scratch;
  const std::string path = scratch.write("m.onnx", proto.SerializeAsString());
  save_graph(Compiler(load_graph(path), {}).precompiled(), scratch.path("m.json"));
  const Model model = Model::load(GENERATE(false, true) ? path : scratch.path("m.json"));
  CHECK_FALSE(model.inputs().at(0).has_rank);
  CHECK_FALSE(model.outputs().at(0).dims);
  Session session(model);
  for (const Shape& shape : {Shape{}, Shape{1}, Shape{1, 1, 1}}) {
    const Tensor y = session.run({{"x", Tensor::of<float>(shape, {3})}}).at(0);
    CHECK(y.shape() == shape);
    CHECK(floats_of(y) == std::vector<float>{-3});
  }
}

TEST_CASE("a rule names a module, whichever of PyTorch's exporters wrote the file") {
  onnx::ModelProto proto = model_of("g (float[2] x) => (float y) { a = Neg(x)\n y = Relu(a) }");
  auto& nodes = *proto.mutable_graph()->mutable_node();
  if (GENERATE(false, true)) {
    nodes[0].set_name("/model/backbone/layer1/layer1.0/Neg");
    nodes[1].set_name("/model/head/Relu");
  } else {
    const std::array scopes{"['', 'model', 'model.backbone', 'model.backbone.layer1.0', 'neg']",
                            "['', 'model', 'model.head', 'relu']"};
    for (const int index : {0, 1}) {
      nodes[index].add_metadata_props()->set_key("pkg.torch.onnx.name_scopes");
      nodes[index].mutable_metadata_props(0)->set_value(scopes.at(index));
    }
  }
  const char* pattern = GENERATE("*backbone*", "model.backbone", "*.layer1.[0-2]");
  const PlanSummary plan = Model::from_memory(proto.SerializeAsString(), {}, {.place = {{pattern, sim0}}}).plan();
  CHECK(plan.nodes.at(0).module == "model.backbone.layer1.0");
  CHECK(plan.nodes.at(0).device == sim0);
  CHECK(plan.nodes.at(1).device == host_device);

  const Scratch scratch;
  save_graph(Compiler(load_graph(scratch.write("m.onnx", proto.SerializeAsString())), {}).precompiled(),
             scratch.path("m.json"));
  CHECK(Model::load(scratch.path("m.json")).plan().nodes.at(0).module == "model.backbone.layer1.0");
}

TEST_CASE("an operator of ONNX that Tandem lacks is not taken for a slip") {
  const std::string bytes =
      model_of("g (float[2] x) => (float y) { a = LSTM(x, x, x)\n y = Acosh(a) }").SerializeAsString();
  CHECK_THAT(error_from([&] { Model::from_memory(bytes); }).what(),
             ContainsSubstring("LSTM") && !ContainsSubstring("did you mean"));
}

}  // namespace
}  // namespace tandem::test
