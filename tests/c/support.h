#pragma once

#include <tandem/c_api.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <string>
#include <utility>
#include <vector>

#define REQUIRE_OK(...)                         \
  do {                                          \
    const tandem_status returned = __VA_ARGS__; \
    INFO(tandem_last_error());                  \
    REQUIRE(returned == TANDEM_OK);             \
  } while (false)

// Checks the status, and that the message has the text.
#define CHECK_REFUSED(call, status, text)                                      \
  do {                                                                         \
    CHECK((call) == (status));                                                 \
    CHECK_THAT(tandem_last_error(), Catch::Matchers::ContainsSubstring(text)); \
  } while (false)

namespace c_test {

// Passes for the handle, and destroys it.
template <class T, void (*destroy)(T*)>
class Owned {
 public:
  Owned() = default;
  Owned(Owned&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  ~Owned() { reset(); }

  operator T*() const { return handle_; }
  T** out() { return &handle_; }
  void reset() { destroy(std::exchange(handle_, nullptr)); }

 private:
  T* handle_ = nullptr;
};

using Options = Owned<tandem_options, tandem_options_destroy>;
using Model = Owned<tandem_model, tandem_model_destroy>;
using Plan = Owned<tandem_plan, tandem_plan_destroy>;
using Request = Owned<tandem_request, tandem_request_destroy>;
using Session = Owned<tandem_session, tandem_session_destroy>;
using Pool = Owned<tandem_pool, tandem_pool_destroy>;
using Cancellation = Owned<tandem_cancellation, tandem_cancellation_destroy>;

inline constexpr DLDataType float32{kDLFloat, 32, 1};

// A graph from the input x, of `dtype` and [batch, 2], to the output y.
inline std::string graph_of(const std::string& nodes, const std::string& dtype = "float32") {
  return R"({"format": "tandem-graph", "version": 1, "opset": 21, "outputs": ["y"], "nodes": [)" + nodes +
         R"(], "inputs": [{"name": "x", "shape": ["batch", 2], "dtype": ")" + dtype + "\"}]}";
}

inline const std::string squares = graph_of(R"({"name": "y", "op": "Mul", "inputs": ["x", "x"]})");

inline Options options_of(const std::vector<std::pair<const char*, const char*>>& settings = {}) {
  Options options;
  REQUIRE_OK(tandem_options_create(options.out()));
  for (const auto& [name, value] : settings) REQUIRE_OK(tandem_options_set(options, name, value));
  return options;
}

inline Model model_of(const std::string& graph, const tandem_options* options = nullptr) {
  Model model;
  REQUIRE_OK(tandem_model_load_memory(graph.data(), graph.size(), nullptr, 0, options, model.out()));
  return model;
}

// Floats of [rows, 2].
struct Rows {
  std::vector<float> values;
  std::vector<std::int64_t> shape{std::ssize(values) / 2, 2};
  DLTensor tensor{.data = values.data(), .device = {kDLCPU, 0}, .ndim = 2, .dtype = float32, .shape = shape.data()};
};

inline std::vector<float> floats_in(const DLTensor& tensor) {
  std::int64_t count = 1;
  for (int axis = 0; axis < tensor.ndim; ++axis) count *= tensor.shape[axis];
  const auto* first = static_cast<const float*>(tensor.data);
  return {first, first + count};
}

// A session, and a request whose input is 1, 2, 3, 4.
struct Caller {
  explicit Caller(const tandem_model* model) {
    REQUIRE_OK(tandem_session_create(model, session.out()));
    REQUIRE_OK(tandem_request_create(model, request.out()));
    REQUIRE_OK(tandem_request_bind_input(request, "x", &x.tensor));
  }

  tandem_status run() const { return tandem_session_run(session, request); }

  std::vector<float> answer() const {
    DLTensor y;
    REQUIRE_OK(run());
    REQUIRE_OK(tandem_request_output(request, "y", &y));
    return floats_in(y);
  }

  Rows x{{1, 2, 3, 4}};
  Session session;
  Request request;
};

}  // namespace c_test
