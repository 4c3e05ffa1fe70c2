// What the GPU's target chooses, where a wrong choice would still give right answers.

#include <catch2/generators/catch_generators.hpp>

#include "kernels/cuda/gemm_spec.h"
#include "kernels/cuda/target.h"
#include "tests/kernels/bench.h"

namespace tandem::test {
namespace {

// Keeps the last product that it was asked for.
struct Listener final : cuda::Vendor {
  cuda::Preparation prepare(const cuda::DnnSpec& /*spec*/) const override { return Refusal{}; }
  cuda::Preparation prepare(const cuda::GemmSpec& spec) const override {
    if (spec.bias && refuses_bias) return Refusal{};
    last = spec;
    return cuda::Prepared{};
  }

  bool refuses_bias = false;
  mutable cuda::GemmSpec last;
};

struct Gpu : Bench {
  explicit Gpu(Precision precision = Precision::fp32)
      : target(cuda::make_target({DeviceType::cuda, 0}, precision, vendor)) {}

  KernelChoice multiply(const Group& group) const {
    KernelChoice choice = std::get<KernelChoice>(target->choose(group));
    REQUIRE(choice.name == "cublaslt:matmul");
    return choice;
  }

  Operand view(const Shape& shape, const Layout& layout) {
    Operand operand = variable(shape);
    operand.layout = layout;
    return operand;
  }

  std::shared_ptr<Listener> vendor = std::make_shared<Listener>();
  std::shared_ptr<const Target> target;
  const cuda::GemmSpec& spec = vendor->last;
};

const Read& read_at(const KernelChoice& choice, std::size_t index) { return std::get<Read>(choice.operands[index]); }

TEST_CASE("attention's heads are read where they lie, unless a reorder saves many calls") {
  const std::int64_t batch = GENERATE(1, 2, 32);
  Gpu gpu;
  const Operand queries = gpu.view({batch, 12, 8, 4}, {{384, 4, 48, 1}});
  const Operand keys = gpu.view({batch, 12, 4, 8}, {{384, 4, 1, 48}});
  const KernelChoice choice = gpu.multiply({gpu.call("MatMul", {queries, keys})});
  CHECK(read_at(choice, 1).strides == (batch < 32 ? keys.layout.strides : Strides{384, 32, 1, 4}));
  CHECK(gpu.spec.batch == (batch < 32 ? 12 : 384));
  CHECK(std::ssize(gpu.spec.output.starts) == (batch < 32 ? batch : 1));
}

TEST_CASE("a view is multiplied in place, with the alignment that it has") {
  Gpu gpu;
  const Operand part = gpu.view({5, 8}, {{24, 1}, 10});
  const KernelChoice choice = gpu.multiply({gpu.call("MatMul", {part, gpu.variable({8, 3})})});
  CHECK(read_at(choice, 0).strides == part.layout.strides);
  CHECK(read_at(choice, 0).alignment == 8);
  CHECK(gpu.spec.a.alignment == 8);
}

TEST_CASE("a GPU's weights lie along the depth for every number of rows") {
  Gpu gpu;
  const Operand x = gpu.variable(GENERATE(Shape{6}, Shape{1, 6}, Shape{3, 50, 6}));
  CHECK(read_at(gpu.multiply({gpu.call("MatMul", {x, gpu.constant({6, 4})})}), 1).strides == Strides{1, 6});
  CHECK(gpu.spec.batch == 1);
}

TEST_CASE("only tf32 lets a float32 product round its inputs") {
  const Precision precision = GENERATE(Precision::fp32, Precision::tf32, Precision::fp16);
  Gpu gpu(precision);
  gpu.multiply({gpu.call("MatMul", {gpu.variable({2, 3}), gpu.variable({3, 4})})});
  CHECK(gpu.spec.allows_tf32 == (precision == Precision::tf32));
}

TEST_CASE("a refused epilogue unfuses the group, and the product stays with the library") {
  Gpu gpu;
  const Call gemm = gpu.call("Gemm", {gpu.variable({2, 3}), gpu.constant({3, 4}), gpu.constant({4})});
  const Group group = {gemm, gpu.call("Add", {gemm.outputs[0], gpu.variable({2, 4})})};
  gpu.multiply(group);
  CHECK((gpu.spec.bias && gpu.spec.addend));

  gpu.vendor->refuses_bias = true;
  CHECK(std::holds_alternative<Refusal>(gpu.target->choose(group)));
  gpu.multiply({gemm});
  CHECK(gpu.spec.addend == gpu.spec.output.address);
}

TEST_CASE("the GPU refuses only an operator that has no kernel and no other way to run") {
  const Gpu gpu;
  CHECK(gpu.target->refuses({.name = "Unheard"}));
  CHECK_FALSE(gpu.target->refuses(*find_operator("Softmax")));
  CHECK_FALSE(gpu.target->refuses(*find_operator("Reshape")));
}

}  // namespace
}  // namespace tandem::test
