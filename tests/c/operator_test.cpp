#include <functional>
#include <latch>
#include <thread>

#include "tests/c/support.h"

extern "C" tandem_status add_scale(tandem_options* options);  // From the manual.

namespace c_test {
namespace {

using Body = std::function<tandem_status(tandem_call*)>;

tandem_status like_input(tandem_call* call, void*) {
  const DLTensor* x = tandem_call_input(call, 0);
  return tandem_call_add_output(call, x->dtype, x->ndim, x->shape);
}

tandem_status run_body(tandem_call* call, void* body) { return (*static_cast<Body*>(body))(call); }

// A model of one node, y, that runs `body`.
Model model_running(Body body, const std::string& attributes = "") {
  const Options options = options_of();
  REQUIRE_OK(tandem_options_add_operator(options, "Mine", like_input, run_body, new Body(std::move(body)),
                                         [](void* state) { delete static_cast<Body*>(state); }));
  return model_of(graph_of(R"({"name": "y", "op": "Mine", "inputs": ["x"], "attrs": {)" + attributes + "}}"), options);
}

}  // namespace

TEST_CASE("the manual's operator scales, and says what it lacks") {
  const Options options = options_of();
  REQUIRE_OK(add_scale(options));
  const std::string node = R"({"name": "y", "op": "Scale", "inputs": ["x"], "attrs": {"factor": 3}})";
  CHECK(Caller(model_of(graph_of(node), options)).answer() == std::vector<float>{3, 6, 9, 12});

  const Caller bare(model_of(graph_of(R"({"name": "y", "op": "Scale", "inputs": ["x"]})"), options));
  CHECK_REFUSED(bare.run(), TANDEM_INVALID_MODEL, "\"factor\" is missing");

  REQUIRE_OK(tandem_options_set(options, "shape", "x=1x2"));
  const std::string whole = graph_of(node, "int32");
  Model model;
  CHECK_REFUSED(tandem_model_load_memory(whole.data(), whole.size(), nullptr, 0, options, model.out()),
                TANDEM_CUSTOM_OPERATOR, "Scale takes float32");
}

TEST_CASE("an operator reads each kind of attribute") {
  const auto body = [](tandem_call* call) {
    std::int64_t whole = 0;
    const char* text = nullptr;
    const std::int64_t* ints = nullptr;
    const float* floats = nullptr;
    std::size_t count = 0;
    DLTensor tensor;
    REQUIRE_OK(tandem_call_int(call, "whole", &whole));
    REQUIRE_OK(tandem_call_text(call, "text", &text));
    CHECK((whole == 7 && std::string(text) == "seven"));
    REQUIRE_OK(tandem_call_ints(call, "ints", &ints, &count));
    CHECK(std::vector(ints, ints + count) == std::vector<std::int64_t>{1, 2});
    REQUIRE_OK(tandem_call_floats(call, "ints", &floats, &count));
    CHECK(std::vector(floats, floats + count) == std::vector<float>{1, 2});
    REQUIRE_OK(tandem_call_floats(call, "floats", &floats, &count));
    CHECK(std::vector(floats, floats + count) == std::vector<float>{0.5});
    REQUIRE_OK(tandem_call_tensor(call, "tensor", &tensor));
    CHECK(floats_in(tensor) == std::vector<float>{8, 9});
    CHECK((tandem_call_has(call, "text") == 1 && tandem_call_has(call, "other") == 0));
    CHECK_REFUSED(tandem_call_int(call, "text", &whole), TANDEM_INVALID_MODEL, "is a string");
    CHECK((tandem_call_input(call, 1) == nullptr && tandem_call_output(call, 1) == nullptr));
    return tandem_call_fail(call, "all were read");
  };
  const Caller caller(model_running(body, R"("whole": 7, "text": "seven", "ints": [1, 2], "floats": [0.5],
      "tensor": {"dtype": "float32", "shape": [2], "values": [8, 9]})"));
  CHECK_REFUSED(caller.run(), TANDEM_CUSTOM_OPERATOR, "all were read");
}

TEST_CASE("an operator's failure names its node") {
  const Caller mute(model_running([](tandem_call*) { return TANDEM_IO; }));
  CHECK_REFUSED(mute.run(), TANDEM_CUSTOM_OPERATOR, "returned the status 4");
  CHECK_THAT(tandem_last_error(), Catch::Matchers::ContainsSubstring("\"y\""));

  const Caller late(model_running([](tandem_call* call) { return like_input(call, nullptr); }));
  CHECK_REFUSED(late.run(), TANDEM_INVALID_ARGUMENT, "added in a run");
}

TEST_CASE("an operator's state is released once, when nothing needs it") {
  int releases = 0;
  const auto release = [](void* count) { ++*static_cast<int*>(count); };
  Options options = options_of();
  CHECK_REFUSED(tandem_options_add_operator(options, "Mine", like_input, nullptr, &releases, release),
                TANDEM_INVALID_ARGUMENT, "\"run\" is null");
  CHECK(releases == 1);

  REQUIRE_OK(tandem_options_add_operator(options, "Mine", like_input, like_input, &releases, release));
  {
    const Caller caller(model_of(graph_of(R"({"name": "y", "op": "Mine", "inputs": ["x"]})"), options));
    options.reset();
    CHECK(releases == 1);
  }
  CHECK(releases == 2);
}

TEST_CASE("a full pool is busy") {
  std::latch entered(1);
  std::latch may_leave(1);
  const Model model = model_running([&](tandem_call*) {
    entered.count_down();
    may_leave.wait();
    return TANDEM_OK;
  });
  Pool pool;
  REQUIRE_OK(tandem_pool_create(model, 1, 0, pool.out()));
  const Caller first(model);
  const Caller second(model);

  tandem_status status = TANDEM_INTERNAL;
  std::thread running([&] { status = tandem_pool_run(pool, first.request); });
  entered.wait();
  int sessions = 0;
  int runs = 0;
  CHECK(tandem_pool_count(pool, &sessions, &runs, nullptr) == TANDEM_OK);
  CHECK((sessions == 1 && runs == 1));
  CHECK(tandem_pool_run(pool, second.request) == TANDEM_BUSY);
  may_leave.count_down();
  running.join();
  CHECK(status == TANDEM_OK);
}

}  // namespace c_test
