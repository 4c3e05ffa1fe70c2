// Tandem's own kernels, as a GPU runs them.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <cmath>

#include "tests/conformance/single_node.h"
#include "tests/cuda/support.h"
#include "tests/support/random_case.h"

namespace tandem::test {
namespace {

// Whether a softmax over rows of this length gives the definition's result. It joins each team's threads twice.
bool solves_softmax(std::int64_t length) {
  constexpr std::int64_t rows = 6;
  const GraphBuilder file{
      .inputs = {float_input("x", {rows, length})}, .nodes = {{"y", "Softmax", {"x"}}}, .outputs = {"y"}};
  std::mt19937 random;
  const Tensor x = random_floats({rows, length}, random, -9, 9);
  std::vector<float> expected = floats_of(x);
  for (std::span<float> rest = expected; !rest.empty(); rest = rest.subspan(length)) {
    double sum = 0;
    for (const double value : rest.first(length)) sum += std::exp(value);
    for (float& value : rest.first(length)) value = static_cast<float>(std::exp(double{value}) / sum);
  }
  return error_between(run_once(file.build(), {.device = cuda0}, {x}).at(0), Tensor::of(x.shape(), expected)) <= 1e-5;
}

TEST_CASE("a warp or a block shares the terms of a long row", "[cuda][teams]") {
  gpus(1);
  CHECK(solves_softmax(GENERATE(31, 32, 33, 511, 512, 513, 5000)));
}

TEST_CASE("the answer is wrong without any one of the barriers", "[standin]") {
  standin::Controls& controls = standins();
  controls.take_barriers();
  REQUIRE(solves_softmax(5000));
  const std::set<int> lines = controls.take_barriers();
  REQUIRE(lines.size() == 2);
  for (const int line : lines) {
    CAPTURE(line);
    controls.ignore_barrier(line);
    CHECK_FALSE(solves_softmax(5000));
    controls.ignore_barrier(0);
  }
}

// Launches each GPU kernel of the plan on zeros, with every operand in an allocation that ends where it does. In an
// arena, neither the stand-ins nor compute-sanitizer could see a kernel overrun one value into the next.
void launch_apart(const Program& program) {
  if (!program.fixed_plan() || std::ranges::count(program.compiler().placement().devices, cuda0) == 0) return;
  const Plan& plan = *program.fixed_plan()->plan;
  const std::unique_ptr<Queue> queue = program.device(cuda0).make_queue();
  const Memory flag = program.device(host_device).allocate(sizeof(std::uint32_t));
  const auto locked = program.device(cuda0).page_lock(flag, sizeof(std::uint32_t));
  for (const Step& step : plan.steps) {
    if (step.kind != Step::Kind::launch || plan.queues[step.queue].device != cuda0) continue;
    std::vector<Memory> allocations;
    const auto allocate = [&](const ByteRange& range) {
      const std::vector<std::byte> zeros(range.offset % buffer_alignment + range.bytes);
      std::byte* const start = allocations.emplace_back(program.device(cuda0).allocate(zeros.size())).get();
      program.device(cuda0).write(start, zeros.data(), zeros.size());
      return start + range.offset % buffer_alignment + range.first_element;
    };
    const PlannedKernel& kernel = plan.kernels[step.index];
    std::vector<std::byte*> addresses;
    std::ranges::transform(step.reads, std::back_inserter(addresses), allocate);
    const ByteRange* write = step.writes.data();
    for (const auto& result : kernel.results) addresses.push_back(result ? allocate(*write++) : nullptr);
    addresses.push_back(step.workspace.bytes > 0 ? allocate(step.workspace) : nullptr);
    addresses.push_back(kernel.fault ? flag.get() : nullptr);
    CAPTURE(kernel.name, kernel.ops);
    CHECK_NOTHROW(kernel.kernel(*queue)(addresses));
    CHECK_NOTHROW(queue->drain());
  }
}

std::vector<OperatorCase> cases_that_cudnn_lacks() {
  const Tensor image({DType::float64, {1, 2, 5, 5}});
  return {{"Conv", {image, Tensor({DType::float64, {3, 2, 3, 3}})}},
          {"MaxPool", {image}, {}, {{"kernel_shape", Ints{2, 2}}}}};
}

void launch_each_operator_apart() {
  for (const auto cases : {worked_cases, large_cases, cases_that_cudnn_lacks}) {
    for (const OperatorCase& given : cases()) {
      SingleNode single(given, cuda0, false);
      single.file.fallback_device = std::exchange(single.file.nodes.back().pin, std::nullopt);
      launch_apart(Program(single.file.build(), {.threads = 1}));
    }
  }
}

TEST_CASE("each operator's kernels stay within their operands", "[cuda][apart]") {
  gpus(1);
  launch_each_operator_apart();
}

TEST_CASE("so do the kernels of random graphs", "[cuda][apart]") {
  gpus(1);
  const RandomCase random(GENERATE(range(600U, 600U + seed_count / 4)), {host_device, cuda0, cuda0});
  launch_apart(Program(random.file.build(), random.options));
}

TEST_CASE("the operators' cases reach every kernel that nvcc has compiled", "[standin]") {
  standin::Controls& controls = standins();
  const std::map<std::string, int> before = controls.kernel_runs();
  launch_each_operator_apart();
  CHECK(solves_softmax(5000));
  int ours = 0;
  for (const auto& [kernel, runs] : controls.kernel_runs()) {
    if (!kernel.starts_with("void tandem::cuda::")) continue;
    CAPTURE(kernel);
    CHECK(runs > before.at(kernel));
    ++ours;
  }
  CHECK(ours > 10);
}

}  // namespace
}  // namespace tandem::test
