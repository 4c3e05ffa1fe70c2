#pragma once

#include <tandem/tandem.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "graph/builder.h"
#include "runtime/execute/executor.h"

namespace tandem::test {

inline constexpr DeviceId sim0{DeviceType::sim, 0};
inline constexpr DeviceId sim1{DeviceType::sim, 1};
inline constexpr DeviceId cuda0{DeviceType::cuda, 0};
inline constexpr DeviceId cuda1{DeviceType::cuda, 1};

// The GPUs that are present, real or not. With too few it skips the test, or fails it if stand-ins were promised.
std::vector<DeviceId> gpus(int at_least);

// A new folder that goes away with this object.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  ~Scratch();

  std::string path(const std::string& name) const { return folder_ / name; }
  std::string write(const std::string& name, const std::string& text) const;  // Returns the path.

 private:
  std::filesystem::path folder_;
};

// From the environment.
std::string setting(const char* variable, const char* fallback);

// The folders tests/data and examples, unless the variables TANDEM_TEST_DATA and TANDEM_EXAMPLES name others.
std::string data_folder();
std::string examples_folder();

std::string read_text(const std::string& path);

// A negative size is the symbol "batch".
InputSpec float_input(const std::string& name, const Shape& shape);

NodeSpec copy_node(const std::string& name, const std::string& input, DeviceId from, DeviceId to);

Tensor random_floats(const Shape& shape, std::mt19937& random, float least = -1, float most = 1);
std::vector<float> floats_of(const Tensor& tensor);

// Infinite for another type, or a NaN. Below a largest expected value of 1 it is absolute, since small results of
// random graphs come from cancellation.
double error_between(const Tensor& actual, const Tensor& expected);

// The Error that `work` throws. Fails the test if there is none.
Error error_from(const std::function<void()>& work);

std::vector<Tensor> run_once(const Graph& graph, const Options& options, const std::vector<Tensor>& inputs);

}  // namespace tandem::test
