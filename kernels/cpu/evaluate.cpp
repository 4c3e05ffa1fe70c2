#include "kernels/cpu/evaluate.h"

#include <cstdint>

#include "base/text.h"

namespace tandem::cpu {
namespace {

KernelChoice choose_kernel(const Target& target, const Call& call) {
  Support support = target.choose({call});
  if (const auto* refusal = std::get_if<Refusal>(&support)) {
    throw Error({.code = ErrorCode::unsupported, .cause = concat("the CPU cannot compute it: ", refusal->reason)});
  }
  return std::get<KernelChoice>(std::move(support));
}

// Values are numbered by their slots, so that the caller's ids need not be distinct.
Memory prepare(Device& host, const Call& call, const Read& read) {
  const Tensor& tensor = call.inputs[read.value].constant;
  const Strides plain = row_major(tensor.shape());
  if (read.alignment == 1 && same_layout(tensor.shape(), read.strides, plain)) return {Memory(), tensor.data()};
  Memory memory = host.allocate(tensor.bytes());
  copy_strided(tensor.type(), tensor.data(), plain, memory.get(), read.strides);
  return memory;
}

Memory prepare(Device& host, const Call& call, const Packed& packed) {
  std::vector<Tensor> sources;
  for (const ValueId source : packed.sources) sources.push_back(call.inputs[source].constant);
  Memory memory = host.allocate(packed.bytes);
  packed.fill(sources, memory.get());
  return memory;
}

void compute(Device& host, const Call& call, const std::vector<Tensor>& outputs) {
  const KernelChoice choice = choose_kernel(host.target(), call);
  std::vector<Memory> buffers;
  for (const auto& operand : choice.operands) {
    buffers.push_back(std::visit([&](const auto& form) { return prepare(host, call, form); }, operand));
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& output = outputs[i];
    const bool direct = !output || same_layout(output.shape(), choice.outputs[i], row_major(output.shape()));
    buffers.push_back(direct ? Memory(Memory(), output.data()) : host.allocate(output.bytes()));
  }
  buffers.push_back(choice.workspace_bytes > 0 ? host.allocate(choice.workspace_bytes) : nullptr);

  std::uint32_t fault = 0;
  std::vector<std::byte*> addresses;
  for (const Memory& buffer : buffers) addresses.push_back(buffer.get());
  addresses.push_back(choice.fault ? reinterpret_cast<std::byte*>(&fault) : nullptr);
  const std::unique_ptr<Queue> queue = host.make_queue();
  choice.kernel (*queue)(addresses);
  if (fault != 0) throw Error(*choice.fault);

  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Tensor& output = outputs[i];
    const std::byte* written = addresses[choice.operands.size() + i];
    if (written == output.data()) continue;
    copy_strided(output.type(), written, choice.outputs[i], output.data(), row_major(output.shape()));
  }
}

}  // namespace

std::vector<Tensor> evaluate(Device& host, Call call) {
  ValueId slot = 0;
  for (Operand& input : call.inputs) {
    if (input) input = {slot, input.type, input.constant, {row_major(input.shape())}};
    ++slot;
  }
  std::vector<Tensor> outputs;
  for (Operand& output : call.outputs) {
    if (output) output.value = slot++;
    outputs.push_back(output ? Tensor(output.type) : Tensor());
  }
  if (std::ranges::any_of(outputs, [](const Tensor& output) { return output.count() > 0; })) {
    compute(host, call, outputs);
  }
  std::erase_if(outputs, [](const Tensor& output) { return !output; });
  return outputs;
}

}  // namespace tandem::cpu
