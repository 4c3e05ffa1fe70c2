// Builds groups for Tandem's own kernels, and checks those against the portable ones.
#pragma once

#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>

#include "kernels/cpu/tiled/tiled.h"
#include "tests/kernels/bench.h"

namespace tandem::test {

inline cpu::Tuning each_tuning() {
  const std::size_t index = GENERATE(range(std::size_t{0}, cpu::simd::supported_routines().size()));

#ifdef __SANITIZE_ADDRESS__
  const int threads = index == 0 ? 3 : 1;  // Sanitizers make each run many times slower.
#else
  const int threads = GENERATE(1, 3);
#endif

  return {.threads = threads, .routines = &cpu::simd::supported_routines()[index]};
}

// Builds a group call by call.
struct Layers {
  Bench& bench;
  Operand last;
  Group group = {};

  void then(std::string_view op, std::vector<Operand> rest = {}, const Attributes& attrs = {}) {
    rest.insert(rest.begin(), last);
    group.push_back(bench.call(op, std::move(rest), attrs));
    last = group.back().outputs[0];
  }

  Ints pads(std::int64_t most) {
    return {bench.draw(0, most), bench.draw(0, most), bench.draw(0, most), bench.draw(0, most)};
  }

  void convolve(std::int64_t filters, const Ints& kernel, Attributes attrs = {}, std::int64_t groups = 1) {
    const Shape shape{filters, last.shape()[1] / groups, kernel[0], kernel[1]};
    const float bound = 1.5F / std::sqrt(static_cast<float>(shape[1] * shape[2] * shape[3]));
    std::vector rest{bench.constant(shape, -bound, bound)};
    if (bench.draw(0, 2) > 0) rest.push_back(bench.constant({filters}));
    attrs.set("group", groups);
    then("Conv", rest, attrs);
    if (bench.draw(0, 1) == 1) then("Mul", {bench.constant({filters, 1, 1})});
  }

  void slide(bool pools) {
    const Ints kernel{bench.draw(2, 5), bench.draw(2, 5)};
    Attributes attrs{{"strides", Ints{bench.draw(1, 3), bench.draw(1, 2)}},
                     {"pads", pads(1)},
                     {"dilations", Ints{bench.draw(4, 8) / 4, bench.draw(4, 8) / 4}}};
    if (!pools) return convolve(last.shape()[1], kernel, attrs, last.shape()[1]);
    attrs.set("kernel_shape", kernel);
    attrs.set("ceil_mode", bench.draw(0, 1));
    then("MaxPool", {}, attrs);
  }

  void maybe_add_residual() {
    if (bench.draw(0, 1) == 1) then("Add", {bench.variable(last.shape())});
  }

  void maybe_activate() {
    const std::vector names = {"Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Swish", "Gelu"};
    const std::int64_t pick = bench.draw(0, 10);
    if (pick < std::ssize(names)) then(names[pick]);
    if (pick == 8) then("Clip", {bench.constant({}, -0.5, -0.5), bench.constant({}, 1, 1)});
  }

  // Returns the kernel's name.
  std::string check() {
    const KernelChoice choice = bench.choose(group);
    std::string calls;
    for (const Call& call : group) calls += call.op->name + to_string(call.outputs[0].shape()) + " ";
    CAPTURE(calls, group[0].inputs[0].shape(), choice.name);
    const std::vector<double> expected = bench.run_plainly(group);
    for (const bool in_place : {false, true}) require_close(bench.run(group, choice, in_place), expected);
    return choice.name;
  }
};

}  // namespace tandem::test
