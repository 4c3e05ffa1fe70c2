#pragma once

#include <cmath>
#include <random>

#include "base/reals.h"
#include "base/text.h"
#include "tests/conformance/subjects.h"
#include "tests/support/harness.h"

namespace tandem::test {

inline Tensor reals_of(DType dtype, const Shape& shape, const std::vector<double>& values) {
  if (dtype == DType::float64) return Tensor::of(shape, values);
  return convert_reals(Tensor::of(shape, std::vector<float>(values.begin(), values.end())), dtype);
}

inline std::vector<double> doubles_of(const Tensor& tensor) {
  if (tensor.dtype() == DType::float64) return {tensor.values<double>().begin(), tensor.values<double>().end()};
  const std::vector<float> floats = floats_of(convert_reals(tensor, DType::float32));
  return {floats.begin(), floats.end()};
}

// The greatest difference, each relative to its expected value where that is over 1. It is infinite unless NaN and
// the infinities are in the same places.
inline double worst_difference(const Tensor& actual, const std::vector<double>& expected) {
  const std::vector<double> got = doubles_of(actual);
  double worst = got.size() == expected.size() ? 0 : INFINITY;
  for (std::size_t i = 0; i < got.size() && worst < INFINITY; ++i) {
    if (got[i] == expected[i] || (std::isnan(got[i]) && std::isnan(expected[i]))) continue;
    const double difference = std::abs(got[i] - expected[i]) / std::max(1.0, std::abs(expected[i]));
    worst = std::isfinite(difference) ? std::max(worst, difference) : INFINITY;
  }
  return worst;
}

// Twenty roundings of the type, or in float32 what a long sum loses.
inline double tolerance_for(DType dtype) {
  return dtype == DType::float64 ? 1e-12 : dtype == DType::float32 ? 1e-4 : dtype == DType::float16 ? 1e-2 : 8e-2;
}

// The first of each kind of device.
inline std::vector<Subject> distinct_subjects() {
  std::vector<Subject> all = subjects();
  all.erase(std::ranges::unique(all, {}, &Subject::id).begin(), all.end());
  return all;
}

// Builds the same model in any real type: its random numbers are exact in all of them.
class TypedModel {
 public:
  explicit TypedModel(DType dtype) : dtype_(dtype) {}

  // Multiples of `most` / 64, and none of them zero.
  std::vector<double> draw(const Shape& shape, double most = 1) {
    std::vector<double> values(TensorType{.shape = shape}.count());
    for (double& value : values) value = most * (static_cast<double>(random_() % 64) * 2 - 63) / 64;
    return values;
  }

  std::string input(const Shape& shape, const std::vector<double>& values) {
    file.inputs.push_back(float_input(concat("input", inputs.size()), shape));
    file.inputs.back().dtype = dtype_;
    inputs.push_back(reals_of(dtype_, shape, values));
    return file.inputs.back().name;
  }

  std::string constant(Tensor tensor) {
    return file.constants.emplace_back(concat("constant", file.constants.size()), std::move(tensor)).first;
  }
  std::string constant(const Shape& shape, const std::vector<double>& values) {
    return constant(reals_of(dtype_, shape, values));
  }
  std::string weights(const Shape& shape, double most = 0.25) { return constant(shape, draw(shape, most)); }
  std::string scalar(double value) { return constant({}, {value}); }
  std::string list(const Ints& values) { return constant(Tensor::of({std::ssize(values)}, values)); }

  std::string add(const std::string& op, std::vector<std::string> operands, Attributes attrs = {}) {
    file.nodes.push_back({concat(op, file.nodes.size()), op, std::move(operands), std::move(attrs)});
    return file.nodes.back().name;
  }

  std::vector<Tensor> run(const Options& options) const { return run_once(file.build(), options, inputs); }

  GraphBuilder file;
  std::vector<Tensor> inputs;

 private:
  DType dtype_;
  std::mt19937 random_;
};

inline Options options_on(const Subject& subject, bool fuse = true) {
  Options options = subject.options;
  options.device = subject.id;
  options.fuse = fuse;
  return options;
}

}  // namespace tandem::test
