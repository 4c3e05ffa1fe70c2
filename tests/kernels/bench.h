#pragma once

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstring>
#include <random>

#include "kernels/cpu/device.h"
#include "kernels/cpu/portable.h"
#include "kernels/registry.h"

namespace tandem::test {

// Makes operands and calls, and runs a group on a device the way that an executor would.
class Bench {
 public:
  explicit Bench(DeviceId id = host_device, const Options& options = {.threads = 2})
      : device(open_device(id, options)), queue(device->make_queue()) {}

  explicit Bench(const cpu::Tuning& tuning) : device(cpu::make_device(tuning)), queue(device->make_queue()) {}

  std::int64_t draw(std::int64_t low, std::int64_t high) { return low + random_() % (high - low + 1); }

  Operand variable(const Shape& shape, float low = -1, float high = 1) {
    Tensor tensor({DType::float32, shape});
    for (float& x : tensor.values<float>()) x = std::uniform_real_distribution<float>(low, high)(random_);
    tensors_.push_back(tensor);
    return {.value = last_id(), .type = tensor.type(), .layout = {row_major(shape)}};
  }

  Operand constant(const Shape& shape, float low = -1, float high = 1) {
    Operand operand = variable(shape, low, high);
    operand.constant = tensors_.back();
    return operand;
  }

  // In row-major order, whatever the operand's layout.
  std::span<float> values(const Operand& operand) const { return tensors_[operand.value].values<float>(); }

  Call call(std::string_view name, std::vector<Operand> inputs, const Attributes& attrs = {}) {
    const Operator* op = find_operator(name);
    tensors_.emplace_back();
    Call made{op, complete_attributes(*op, attrs), std::move(inputs), {{.value = last_id()}}};
    made.outputs[0].type = op->infer(made)[0];
    made.outputs[0].layout = {row_major(made.outputs[0].shape())};
    return made;
  }

  KernelChoice choose(const Group& group) const {
    const Support support = device->target().choose(group);
    REQUIRE(std::holds_alternative<KernelChoice>(support));
    return std::get<KernelChoice>(support);
  }

  // Gives the output in row-major order. Checks that nothing else was written, and that a second run agrees.
  std::vector<float> run(const Group& group, const KernelChoice& choice, bool in_place = false) {
    const TensorType& type = group.back().outputs[0].type;
    std::vector<Buffer> buffers;
    std::size_t output = choice.operands.size();
    for (const auto& operand : choice.operands) {
      if (const auto* read = std::get_if<Read>(&operand); read && read->may_overwrite && in_place) {
        output = buffers.size();
      }
      buffers.push_back(std::visit([&](const auto& form) { return buffer_for(form); }, operand));
    }
    buffers.emplace_back(type.bytes());
    buffers.emplace_back(choice.workspace_bytes);

    std::vector<Memory> memories;
    std::vector<std::byte*> addresses;
    for (const Buffer& buffer : buffers) {
      memories.push_back(device->allocate(buffer.bytes.size()));
      addresses.push_back(memories.back().get() + guard + buffer.first_element);
    }
    addresses[choice.operands.size()] = addresses[output];
    addresses.push_back(choice.shares_workspace ? addresses.back() + choice.workspace_bytes : nullptr);

    const Launch launch = choice.kernel(*queue);
    std::vector<std::vector<float>> results(2, std::vector<float>(type.count()));
    for (std::vector<float>& result : results) {
      for (std::size_t i = 0; i < buffers.size(); ++i) {
        device->write(memories[i].get(), buffers[i].bytes.data(), buffers[i].bytes.size());
      }
      launch(addresses);
      queue->drain();
      for (std::size_t i = 0; i < buffers.size(); ++i) {
        Buffer after = buffers[i];
        device->read(after.bytes.data(), memories[i].get(), after.bytes.size());
        REQUIRE(buffers[i].matches(after, i == output || i + 1 == buffers.size()));
        if (i != output) continue;
        copy_strided(type, after.data(), choice.outputs[0], reinterpret_cast<std::byte*>(result.data()),
                     row_major(type.shape));
      }
    }
    REQUIRE(std::memcmp(results[0].data(), results[1].data(), type.bytes()) == 0);
    return results[0];
  }

  // The result of the portable kernels, call by call.
  std::vector<double> run_plainly(const Group& group) {
    std::vector<float> result;
    for (const Call& call : group) {
      result = run({call}, std::get<KernelChoice>(choose_portable({call}, 1)));
      tensors_[call.outputs[0].value] = Tensor::of(call.outputs[0].shape(), result);
    }
    return {result.begin(), result.end()};
  }

  std::shared_ptr<Device> device;
  std::unique_ptr<Queue> queue;

 private:
  static constexpr std::size_t guard = buffer_alignment;

  // Starts as NaN, with guard bytes on both sides.
  struct Buffer {
    explicit Buffer(std::size_t size) : bytes(size + 2 * guard, std::byte{0xff}) {}
    std::byte* data() { return bytes.data() + guard + first_element; }

    bool matches(const Buffer& other, bool only_guards) const {
      const auto same = [&](std::size_t at, std::size_t size) {
        return std::memcmp(&bytes[at], &other.bytes[at], size) == 0;
      };
      return only_guards ? same(0, guard) && same(bytes.size() - guard, guard) : same(0, bytes.size());
    }

    std::vector<std::byte> bytes;
    std::size_t first_element = 0;
  };

  ValueId last_id() const { return static_cast<ValueId>(tensors_.size()) - 1; }

  Buffer buffer_for(const Read& read) const {
    const Tensor& tensor = tensors_[read.value];
    std::size_t before = 0;
    std::size_t after = 1;
    for (std::size_t axis = 0; axis < read.strides.size(); ++axis) {
      (read.strides[axis] < 0 ? before : after) += (tensor.shape()[axis] - 1) * std::abs(read.strides[axis]);
    }
    Buffer buffer((before + after) * sizeof(float));
    buffer.first_element = before * sizeof(float);
    copy_strided(tensor.type(), tensor.data(), row_major(tensor.shape()), buffer.data(), read.strides);
    return buffer;
  }

  Buffer buffer_for(const Packed& packed) const {
    std::vector<Tensor> sources;
    for (const ValueId source : packed.sources) sources.push_back(tensors_[source]);
    Buffer buffer(packed.bytes);
    packed.fill(sources, buffer.data());
    return buffer;
  }

  std::mt19937 random_{1};
  std::vector<Tensor> tensors_;
};

// Within 1e-5 of the largest finite expected value, or of 1, and with NaN and infinities in the same places.
inline void require_close(std::span<const float> actual, const std::vector<double>& expected) {
  REQUIRE(actual.size() == expected.size());
  double largest = 1;
  for (const double x : expected) largest = std::isfinite(x) ? std::max(largest, std::abs(x)) : largest;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))) continue;
    if (std::abs(actual[i] - expected[i]) <= 1e-5 * largest) continue;
    FAIL("element " << i << " is " << actual[i] << ", not " << expected[i]);
  }
}

}  // namespace tandem::test
