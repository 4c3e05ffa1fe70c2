// Products and convolutions of other types than float32, and 16-bit weights, against plain loops.

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <random>

#include "base/reals.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/evaluate.h"
#include "kernels/portable/array.h"

namespace tandem::test {
namespace {

// Without routines, it has only oneDNN's kernels and the portable ones.
std::shared_ptr<Device> host_with(const cpu::simd::Routines* routines) {
  return cpu::make_device({.threads = 3, .routines = routines});
}

const cpu::simd::Routines* each_instruction_set() {
  return &cpu::simd::supported_routines()[GENERATE(range(std::size_t{0}, cpu::simd::supported_routines().size()))];
}

// Small whole numbers keep sums of reals exact. Integers are large, so that they wrap.
Operand whole_numbers(DType dtype, const Shape& shape, std::mt19937_64& random) {
  const Tensor tensor({dtype, shape});
  for (std::int64_t i = 0; i < tensor.count(); ++i) {
    const auto number = static_cast<std::int64_t>(random());
    portable::store(dtype, tensor.data(), i, is_floating(dtype) ? number % 9 : number);
  }
  return {.value = 0, .type = tensor.type(), .constant = tensor, .layout = {row_major(shape)}};
}

Call call_of(const char* name, std::vector<Operand> inputs, const Attributes& attrs = {}) {
  const Operator* op = find_operator(name);
  Call call{op, complete_attributes(*op, attrs), std::move(inputs), {{.value = 9}}};
  for (std::size_t index = 0; index < call.inputs.size(); ++index) call.inputs[index].value = static_cast<int>(index);
  call.outputs[0].type = op->infer(call)[0];
  return call;
}

void check_exactly(Device& host, const Call& call, const std::string& kernel, const Call& plain) {
  CAPTURE(call.op->name, to_string(call.inputs[0].type), to_string(call.inputs[1].type));
  CHECK(std::get<KernelChoice>(host.target().choose({call})).name == kernel);
  const Tensor actual = cpu::evaluate(host, call)[0];
  const Tensor expected = cpu::evaluate(*host_with(nullptr), plain)[0];
  std::int64_t wrong = 0;
  for (std::int64_t i = 0; i < actual.count(); ++i) {
    const auto at = [i](const Tensor& tensor) {
      return portable::load<std::int64_t>(tensor.dtype(), tensor.data(), i);
    };
    wrong += at(actual) != at(expected) ? 1 : 0;
  }
  CHECK(wrong == 0);
}

TEST_CASE("products of doubles and of integers are exact, in blocks of every size") {
  const auto host = host_with(each_instruction_set());
  const DType dtype = GENERATE(DType::float64, DType::int32, DType::int64, DType::uint32, DType::float16);
  std::mt19937_64 random;
  const auto numbers = [&](const Shape& shape) { return whole_numbers(dtype, shape, random); };
  const Attributes scaled = is_floating(dtype) ? Attributes{{"alpha", 2.0F}, {"beta", -3.0F}} : Attributes{};
  for (const Call& call :
       {call_of("MatMul", {numbers({147, 5}), numbers({5, 150})}),
        call_of("MatMul", {numbers({301}), numbers({301, 29})}),
        call_of("MatMul", {numbers({3, 11, 150}), numbers({150})}),
        call_of("MatMul", {numbers({2, 1, 7, 13}), numbers({3, 13, 25})}),
        call_of("Gemm", {numbers({9, 31}), numbers({31, 17}), numbers({9, 1})}, scaled),
        call_of("Gemm", {numbers({31, 9}), numbers({17, 31}), numbers({17})}, {{"transA", 1}, {"transB", 1}})}) {
    check_exactly(*host, call, "tiled:general", call);
  }
}

TEST_CASE("so are convolutions of doubles, with groups, strides, dilations and padding") {
  const auto host = host_with(each_instruction_set());
  std::mt19937_64 random;
  const auto numbers = [&](const Shape& shape) { return whole_numbers(DType::float64, shape, random); };
  for (const Call& call :
       {call_of("Conv", {numbers({2, 6, 400}), numbers({4, 3, 5}), numbers({4})},
                {{"group", 2}, {"strides", Ints{2}}, {"dilations", Ints{3}}, {"pads", Ints{17, 4}}}),
        call_of("Conv", {numbers({1, 17, 13, 15}), numbers({5, 17, 3, 3})}, {{"pads", Ints{1, 0, 2, 4}}}),
        call_of("Conv", {numbers({1, 8, 19, 9}), numbers({8, 1, 3, 2}), numbers({8})}, {{"group", 8}}),
        call_of("Conv", {numbers({2, 3, 6, 7, 8}), numbers({4, 3, 2, 3, 2})},
                {{"strides", Ints{1, 2, 3}}, {"dilations", Ints{2, 1, 1}}, {"pads", Ints{1, 1, 1, 0, 2, 1}}})}) {
    check_exactly(*host, call, "tiled:general", call);
  }
}

TEST_CASE("a float32 product keeps 16-bit weights in 16 bits, subnormal and infinite ones too") {
  const auto host = host_with(each_instruction_set());
  const DType dtype = GENERATE(DType::float16, DType::bfloat16);
  std::mt19937_64 random;
  for (const auto& [rows, depth, columns] : {std::array<std::int64_t, 3>{1, 700, 96}, {70, 33, 41}}) {
    Call call = call_of("MatMul", {whole_numbers(DType::float32, {rows, depth}, random),
                                   whole_numbers(DType::float32, {depth, columns}, random)});
    for (float& x : call.inputs[0].constant.values<float>()) x *= 0x1p20F;
    for (float& weight : call.inputs[1].constant.values<float>()) weight *= 0x1p-20F;
    call.inputs[1].constant.values<float>()[5] = INFINITY;
    const Call plain = call;
    call.inputs[1].constant = convert_reals(call.inputs[1].constant, dtype);
    call.inputs[1].type.dtype = dtype;
    check_exactly(*host, call, "tiled:product", plain);
    const KernelChoice choice = std::get<KernelChoice>(host->target().choose({call}));
    CHECK(std::get<Packed>(choice.operands[1]).bytes <= static_cast<std::size_t>(2 * depth * (columns + 15)));
  }
}

}  // namespace
}  // namespace tandem::test
