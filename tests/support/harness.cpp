#include "tests/support/harness.h"

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <limits>

namespace tandem::test {
std::string setting(const char* variable, const char* fallback) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : fallback;
}

std::string data_folder() { return setting("TANDEM_TEST_DATA", TANDEM_TEST_DATA); }
std::string examples_folder() { return setting("TANDEM_EXAMPLES", TANDEM_EXAMPLES); }

std::vector<DeviceId> gpus(int at_least) {
  std::vector<DeviceId> present;
  std::string missing;
  for (const DeviceStatus& status : list_devices()) {
    if (status.device.type != DeviceType::cuda) continue;
    if (status.available) present.push_back(status.device);
    if (!status.available) missing = ": " + status.description;
  }
  if (std::ssize(present) >= at_least) return present;
  if (std::stoi(setting("TANDEM_STANDIN_GPUS", "0")) >= at_least) FAIL("the stand-in GPUs are missing" << missing);
  SKIP("this needs " << at_least << (at_least == 1 ? " GPU" : " GPUs") << missing);
  return {};
}

Scratch::Scratch() {
  std::string pattern = std::filesystem::temp_directory_path() / "tandem-test-XXXXXX";
  REQUIRE(mkdtemp(pattern.data()) != nullptr);
  folder_ = pattern;
}

Scratch::~Scratch() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

std::string Scratch::write(const std::string& name, const std::string& text) const {
  std::ofstream(path(name), std::ios::binary) << text;
  return path(name);
}

std::string read_text(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  REQUIRE(file.is_open());
  return {std::istreambuf_iterator<char>(file), {}};
}

InputSpec float_input(const std::string& name, const Shape& shape) {
  InputSpec spec{name};
  for (const std::int64_t size : shape) spec.dims.push_back({size, size < 0 ? "batch" : ""});
  return spec;
}

NodeSpec copy_node(const std::string& name, const std::string& input, DeviceId from, DeviceId to) {
  return {name, "Copy", {input}, {{"from", to_string(from)}, {"to", to_string(to)}}};
}

Tensor random_floats(const Shape& shape, std::mt19937& random, float least, float most) {
  Tensor tensor({DType::float32, shape});
  for (float& value : tensor.values<float>()) value = std::uniform_real_distribution(least, most)(random);
  return tensor;
}

std::vector<float> floats_of(const Tensor& tensor) {
  const std::span<float> values = tensor.values<float>();
  return {values.begin(), values.end()};
}

double error_between(const Tensor& actual, const Tensor& expected) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  if (!actual || actual.type() != expected.type()) return infinity;
  const std::span<float> got = actual.values<float>();
  const std::span<float> wanted = expected.values<float>();
  double difference = 0;
  double scale = 1;
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (!std::isfinite(got[i] - wanted[i])) return infinity;
    difference = std::max<double>(difference, std::abs(got[i] - wanted[i]));
    scale = std::max<double>(scale, std::abs(wanted[i]));
  }
  return difference / scale;
}

Error error_from(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error;
  }
  FAIL("no Error was thrown");
  return Error(Error::Fields{});
}

std::vector<Tensor> run_once(const Graph& graph, const Options& options, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> outputs(graph.outputs.size());
  Executor(std::make_shared<const Program>(graph, options)).run(inputs, outputs);
  return outputs;
}

}  // namespace tandem::test
