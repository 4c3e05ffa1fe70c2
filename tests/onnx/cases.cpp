#include "tests/onnx/cases.h"

#include <tandem/files.h>

#include <cmath>
#include <cstdlib>
#include <cstring>

#include "base/reals.h"
#include "base/text.h"

namespace tandem::test {
namespace {

std::vector<double> reals_of(const Tensor& tensor) {
  if (tensor.dtype() == DType::float64) return {tensor.values<double>().begin(), tensor.values<double>().end()};
  const Tensor floats = convert_reals(tensor, DType::float32);
  return {floats.values<float>().begin(), floats.values<float>().end()};
}

std::string real_difference(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  const std::vector<double> got = reals_of(actual);
  const std::vector<double> wanted = reals_of(expected);
  for (std::size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    const double allowed = tolerance.absolute + tolerance.relative * std::abs(wanted[i]);
    if (std::isfinite(wanted[i]) && std::abs(got[i] - wanted[i]) <= allowed) continue;
    return concat("element ", i, " is ", got[i], ", not ", wanted[i]);
  }
  return "";
}

std::string tensor_difference(const Tensor& actual, const Tensor& expected, Tolerance tolerance) {
  if (actual.type() != expected.type()) return concat("it is ", actual.type(), ", not ", expected.type());
  if (is_floating(expected.dtype())) return real_difference(actual, expected, tolerance);
  const std::byte* first = actual.data();
  const std::byte* last = first + actual.bytes();
  const std::byte* wrong = std::mismatch(first, last, expected.data()).first;
  return wrong == last ? "" : concat("element ", (wrong - first) / size_of(actual.dtype()), " differs");
}

std::vector<Tensor> numbered_tensors(const std::filesystem::path& folder, std::string_view role) {
  std::vector<Tensor> tensors;
  const auto next = [&] { return folder / "test_data_set_0" / concat(role, '_', tensors.size(), ".pb"); };
  while (std::filesystem::exists(next())) tensors.push_back(load_tensor(next()));
  return tensors;
}

}  // namespace

std::string difference(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected, Tolerance tolerance) {
  if (actual.size() != expected.size()) return concat(actual.size(), " tensors, not ", expected.size());
  for (std::size_t index = 0; index < actual.size(); ++index) {
    const std::string found = tensor_difference(actual[index], expected[index], tolerance);
    if (!found.empty()) return concat("tensor ", index, ": ", found);
  }
  return "";
}

std::vector<OnnxCase> OnnxCase::all_in(const std::filesystem::path& parent) {
  std::vector<OnnxCase> cases;
  for (const auto& entry : std::filesystem::directory_iterator(parent)) {
    if (entry.is_directory()) cases.push_back({entry.path()});
  }
  std::ranges::sort(cases, {}, &OnnxCase::folder);
  return cases;
}

std::vector<Tensor> OnnxCase::inputs() const { return numbered_tensors(folder, "input"); }

std::vector<Tensor> OnnxCase::outputs() const { return numbered_tensors(folder, "output"); }

Graph with_constant_inputs(Graph graph, const std::vector<Tensor>& inputs) {
  for (std::size_t index = 0; index < inputs.size(); ++index)
    graph.values[graph.inputs[index]].constant = inputs[index];
  graph.inputs.clear();
  graph.input_specs.clear();
  return graph;
}

std::vector<DeviceId> devices_to_test(std::vector<DeviceId> defaults) {
  const char* name = std::getenv("TANDEM_TEST_DEVICE");
  return name == nullptr ? std::move(defaults) : std::vector{DeviceId::parse(name)};
}

}  // namespace tandem::test
