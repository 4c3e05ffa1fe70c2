// Quantised tensors at random, and runs on each instruction set.
#pragma once

#include <catch2/generators/catch_generators_range.hpp>

#include "base/narrow_types.h"
#include "kernels/cpu/device.h"
#include "kernels/portable/array.h"
#include "tests/support/harness.h"

namespace tandem::test {

class Draw {
 public:
  explicit Draw(unsigned seed) : random(seed) {}

  int between(int low, int high) { return std::uniform_int_distribution(low, high)(random); }
  bool flip() { return between(0, 1) == 1; }
  DType byte_type() { return flip() ? DType::uint8 : DType::int8; }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, static_cast<int>(choices.size()) - 1)];
  }

  // Within `reach` of the middle of the type's range.
  Tensor codes(DType dtype, const Shape& shape, int reach = 1 << 16) {
    const auto [lowest, highest] = range_of(dtype);
    const int middle = (lowest + highest + 1) / 2;
    const Tensor tensor({dtype, shape});
    for (std::int64_t i = 0, count = tensor.count(); i < count; ++i) {
      portable::store(dtype, tensor.data(), i,
                      between(std::max(lowest, middle - reach), std::min(highest, middle + reach)));
    }
    return tensor;
  }

  std::mt19937 random;
};

inline std::vector<double> numbers_in(const Tensor& given) {
  std::vector<double> numbers;
  with_elements(widened(given), [&](auto elements) { numbers.assign(elements.begin(), elements.end()); });
  return numbers;
}

inline InputSpec input_like(const std::string& name, const Tensor& tensor) {
  InputSpec spec = float_input(name, tensor.shape());
  spec.dtype = tensor.dtype();
  return spec;
}

struct Outcome {
  Tensor output;
  std::vector<std::string> kernels;
};

// One for each instruction set that this processor has.
inline std::vector<Outcome> run_everywhere(const GraphBuilder& model, const std::vector<Tensor>& inputs, int threads) {
  std::vector<Outcome> outcomes;
  for (const cpu::simd::Routines& routines : cpu::simd::supported_routines()) {
    std::shared_ptr<Device> device = cpu::make_device({.threads = threads, .routines = &routines});
    const auto program =
        std::make_shared<const Program>(Compiler(model.build(), {.threads = threads}, {},
                                                 [device](DeviceId) -> const Target& { return device->target(); }),
                                        [&](DeviceId, const Options&) { return device; });
    Outcome& outcome = outcomes.emplace_back();
    Executor(program).run(inputs, std::span(&outcome.output, 1));
    for (const PlannedKernel& kernel : program->fixed_plan()->plan->kernels) {
      if (kernel.name != "portable:reorder") outcome.kernels.push_back(kernel.name);
    }
  }
  return outcomes;
}

}  // namespace tandem::test
