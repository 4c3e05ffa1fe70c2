#include <tandem/files.h>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <fstream>
#include <iterator>
#include <thread>

#include "tests/c/support.h"

namespace c_test {
namespace {

std::string bytes_of(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace

TEST_CASE("the digit classifier gives PyTorch's probabilities, from a path or from memory") {
  const std::string folder = TANDEM_EXAMPLES "/digits/";
  const Options options = options_of({{"remap", "cuda=sim"}, {"threads", "1"}});
  Model model;
  if (GENERATE(false, true)) {
    const std::string graph = bytes_of(folder + "model.json");
    const std::string weights = bytes_of(folder + "model.safetensors");
    REQUIRE_OK(
        tandem_model_load_memory(graph.data(), graph.size(), weights.data(), weights.size(), options, model.out()));
  } else {
    REQUIRE_OK(tandem_model_load((folder + "model.json").c_str(), options, model.out()));
  }
  const tandem::Tensor images = tandem::load_tensor(folder + "images.npy");
  tandem::Shape shape = images.shape();
  const DLTensor input{images.data(), {kDLCPU, 0}, 4, float32, shape.data()};
  Request request;
  Session session;
  REQUIRE_OK(tandem_request_create(model, request.out()));
  REQUIRE_OK(tandem_session_create(model, session.out()));
  model.reset();

  DLTensor output;
  REQUIRE_OK(tandem_request_bind_input(request, "images", &input));
  REQUIRE_OK(tandem_session_run(session, request));
  REQUIRE_OK(tandem_request_output(request, "probabilities", &output));

  const tandem::Tensor expected = tandem::load_tensor(folder + "probabilities.npy");
  const std::vector<float> actual = floats_in(output);
  REQUIRE(std::ssize(actual) == expected.count());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    CHECK_THAT(actual[i], Catch::Matchers::WithinRel(expected.values<float>()[i], 1e-4F));
  }
}

TEST_CASE("a model describes its inputs and outputs in DLPack's types") {
  const auto [name, code, bits] = GENERATE(table<std::string, int, int>({{"float32", kDLFloat, 32},
                                                                         {"float16", kDLFloat, 16},
                                                                         {"bfloat16", kDLBfloat, 16},
                                                                         {"int64", kDLInt, 64},
                                                                         {"uint8", kDLUInt, 8},
                                                                         {"bool", kDLBool, 8}}));
  const Model model = model_of(graph_of(R"({"name": "y", "op": "Identity", "inputs": ["x"]})", name));

  const tandem_spec* input = tandem_model_input(model, 0);
  REQUIRE(input != nullptr);
  CHECK(std::string(input->name) == "x");
  CHECK((input->dtype.code == code && input->dtype.bits == bits && input->dtype.lanes == 1));
  REQUIRE(input->ndim == 2);
  CHECK((input->shape[0] == -1 && input->shape[1] == 2));
  CHECK(std::string(input->symbols[0]) == "batch");
  CHECK(std::string(input->symbols[1]).empty());
  CHECK(std::string(tandem_model_output(model, 0)->name) == "y");
  CHECK(tandem_model_input(model, 1) == nullptr);
  CHECK(tandem_model_output(model, 1) == nullptr);
  CHECK(tandem_model_note(model, 0) == nullptr);

  Caller caller(model);
  caller.x.shape[0] = 1;
  caller.x.tensor.dtype = input->dtype;
  caller.x.values.assign(4, 0);
  DLTensor output;
  REQUIRE_OK(tandem_request_bind_input(caller.request, "x", &caller.x.tensor));
  REQUIRE_OK(caller.run());
  REQUIRE_OK(tandem_request_output(caller.request, "y", &output));
  CHECK((output.dtype.code == code && output.dtype.bits == bits));
}

TEST_CASE("a plan has devices with reasons, copies and memory") {
  const Model model = model_of(squares, options_of({{"place", "y=sim:1"}}));
  const std::vector<std::int64_t> shape{100, 2};
  const tandem_input_shape x{"x", 2, shape.data()};
  Plan plan;
  CHECK_REFUSED(tandem_plan_create(model, nullptr, 0, plan.out()), TANDEM_INVALID_ARGUMENT, "\"x\"");
  REQUIRE_OK(tandem_plan_create(model, &x, 1, plan.out()));

  const tandem_node* node = tandem_plan_node(plan, 0);
  CHECK(std::string(node->name) + node->op == "yMul");
  CHECK((node->device.device_type == kDLExtDev && node->device.device_id == 1));
  CHECK_THAT(node->reason, Catch::Matchers::ContainsSubstring("y=sim"));
  CHECK(tandem_plan_node(plan, 1) == nullptr);

  const tandem_copy *in = tandem_plan_copy(plan, 0), *out = tandem_plan_copy(plan, 1);
  CHECK(std::string(in->value) + in->kind + out->value + out->kind == "xinputyoutput");
  CHECK((in->from.device_type == kDLCPU && in->to.device_type == kDLExtDev && in->bytes == 800));
  CHECK(tandem_plan_copy(plan, 2) == nullptr);

  std::size_t on_sim = 0;
  for (std::size_t i = 0; const tandem_memory* memory = tandem_plan_memory(plan, i); ++i) {
    if (memory->device.device_type == kDLExtDev) on_sim += memory->arena_bytes;
  }
  CHECK(on_sim >= 800);
  CHECK_THAT(tandem_plan_json(plan), Catch::Matchers::ContainsSubstring("\"sim:1\""));
  CHECK_THAT(tandem_plan_text(plan), Catch::Matchers::ContainsSubstring("simulated"));
}

TEST_CASE("options have the program's names, and a bad one changes nothing") {
  const Options options = options_of({{"shape", "x=3x2"}, {"no-fuse", "true"}, {"storage", "replan"}});
  CHECK_REFUSED(tandem_options_set(options, "thread", "1"), TANDEM_INVALID_ARGUMENT, "\"threads\"");
  CHECK_REFUSED(tandem_options_set(options, "threads", "many"), TANDEM_INVALID_ARGUMENT, "option \"threads\"");
  CHECK_REFUSED(tandem_options_set(options, "no-fuse", "yes"), TANDEM_INVALID_ARGUMENT, "true");
  CHECK_REFUSED(tandem_options_set(options, "shape", "x=5xa"), TANDEM_INVALID_ARGUMENT, "\"a\"");

  CHECK(tandem_model_input(model_of(squares, options), 0)->shape[0] == 3);
}

TEST_CASE("a failed load gives a status, a message and a null handle") {
  const Model other = model_of(squares);
  tandem_model* model = other;
  CHECK_REFUSED(tandem_model_load("absent.json", nullptr, &model), TANDEM_IO, "absent.json");
  CHECK(model == nullptr);
  CHECK_REFUSED(tandem_model_load_memory("{}", 2, nullptr, 0, nullptr, &model), TANDEM_INVALID_MODEL, "to mend");

  const Options tight = options_of({{"device", "sim"}, {"shape", "x=100000x2"}, {"budget", "sim=1KB"}});
  CHECK_REFUSED(tandem_model_load_memory(squares.data(), squares.size(), nullptr, 0, tight, &model),
                TANDEM_OUT_OF_MEMORY, "sim:0");
}

TEST_CASE("null is refused by name, and each thread has its own last error") {
  tandem_model* model = nullptr;
  CHECK_REFUSED(tandem_options_create(nullptr), TANDEM_INVALID_ARGUMENT, "\"out\" is null");
  CHECK_REFUSED(tandem_options_set(nullptr, "threads", "1"), TANDEM_INVALID_ARGUMENT, "\"options\" is null");
  CHECK_REFUSED(tandem_model_load_memory(nullptr, 9, nullptr, 0, nullptr, &model), TANDEM_INVALID_ARGUMENT,
                "\"model\"");
  CHECK_REFUSED(tandem_session_run(nullptr, nullptr), TANDEM_INVALID_ARGUMENT, "\"session\" is null");
  CHECK_REFUSED(tandem_call_fail(nullptr, ""), TANDEM_INVALID_ARGUMENT, "\"call\" is null");
  CHECK_REFUSED(tandem_model_load(nullptr, nullptr, &model), TANDEM_INVALID_ARGUMENT, "\"path\" is null");
  CHECK(tandem_model_input(nullptr, 0) == nullptr);
  CHECK(tandem_plan_json(nullptr) == nullptr);

  std::string at_first = "unset";
  std::thread([&] {
    at_first = tandem_last_error();
    tandem_cancel(nullptr);
  }).join();
  CHECK(at_first.empty());
  CHECK_THAT(tandem_last_error(), Catch::Matchers::ContainsSubstring("\"path\""));
}

}  // namespace c_test
