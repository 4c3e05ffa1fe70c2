#include "kernels/tvm/kernel.h"

#include "base/text.h"

namespace tandem::tvm {
namespace {

// A call of a function, apart from any queue.
struct Signature {
  std::shared_ptr<const Library> library;
  std::string place;  // For errors.
  EntryPoint entry = nullptr;
  DeviceId device;
  std::vector<TensorType> types = {};  // The inputs', then the outputs'.
  std::size_t input_count = 0;
};

bool is_aligned(const std::byte* address) { return reinterpret_cast<std::uintptr_t>(address) % data_alignment == 0; }

// A call with its arguments laid out, so that a launch only fills in the addresses.
class Invocation {
 public:
  Invocation(Signature signature, Queue& queue)
      : signature_(std::move(signature)),
        context_(signature_.library->context_for(signature_.device, queue)),
        tags_(signature_.types.size(), Tag::tensor),
        detours_(signature_.types.size()) {
    for (const TensorType& type : signature_.types) {
      headers_.push_back({nullptr, signature_.device.type, signature_.device.index, type.rank(), tvm_code(type.dtype),
                          type.shape.data()});
    }
    for (TensorHeader& header : headers_) arguments_.push_back({.pointer = &header});
  }

  // Only the caller's own tensors can be misaligned. They take a detour through memory that is not.
  void run(Addresses addresses) {
    for (std::size_t index = 0; index < headers_.size(); ++index) {
      headers_[index].data = is_aligned(addresses[index]) ? addresses[index] : detour(index);
      if (index < signature_.input_count) move(index, addresses[index], headers_[index].data);
    }
    located([&] { return signature_.place; }, [&] { call(signature_.entry, arguments_, tags_.data(), *context_); });
    for (std::size_t index = signature_.input_count; index < headers_.size(); ++index) {
      move(index, headers_[index].data, addresses[index]);
    }
  }

 private:
  std::byte* detour(std::size_t index) {
    if (!detours_[index]) detours_[index] = context_->queue.allocators.own(signature_.types[index].bytes());
    return detours_[index].get();
  }

  // On a sim, the code runs on a host's queue, with the real bytes.
  void move(std::size_t index, std::byte* from, std::byte* to) const {
    if (from == to) return;
    const DeviceId device = signature_.device.type == DeviceType::cuda ? signature_.device : host_device;
    context_->queue.copy({device, from}, {device, to}, signature_.types[index].bytes());
  }

  Signature signature_;
  std::shared_ptr<Context> context_;
  std::vector<TensorHeader> headers_;
  std::vector<Argument> arguments_;
  std::vector<Tag> tags_;
  std::vector<Memory> detours_;
};

// Code from the C generator checks nothing, and would fault on the other kind of memory.
void require_suitable(const Function& function, DeviceId device) {
  const bool is_gpu = device.type == DeviceType::cuda;
  if (function.drives_gpu.value_or(is_gpu) == is_gpu) return;
  throw Error({.code = ErrorCode::unsupported,
               .cause = concat("the library has ", is_gpu ? "no CUDA code" : "only CUDA code", " for ",
                               quote(function.name), ", so it cannot run on ", device),
               .mend = is_gpu ? "use the library that was compiled for cuda, or run this one on its own device"
                              : "run it on a GPU, or compile the model for llvm"});
}

// So that code which the GPU cannot run is refused when the model is loaded. An absent GPU can still be planned for.
void load_gpu_code(const Library& library, DeviceId gpu) {
  try {
    library.modules_on(gpu);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::device_unavailable) return;
    if (error.code() == ErrorCode::out_of_memory) throw;
    throw Error(
        {error.code(), error.where(), error.cause(), "compile the model for this GPU, with -arch in its target"});
  }
}

}  // namespace

OwnKernel kernel_of(const Function& function, const std::shared_ptr<const Library>& library) {
  const EntryPoint entry = library ? library->find(function.name) : nullptr;
  return [function, library, entry](const Call& call, DeviceId device) {
    require_suitable(function, device);
    if (library && device.type == DeviceType::cuda) load_gpu_code(*library, device);
    KernelChoice choice{"tvm:" + function.name};
    // A sim's failure comes to light only later, when its node is no longer known.
    const std::string node = device.type == DeviceType::sim ? concat("node ", quote(function.node), " (tvm_op), ") : "";
    Signature signature{library,           concat(node, "function ", quote(function.name)), entry, device, {},
                        call.inputs.size()};
    const auto add_type = [&](const TensorType& type) {
      signature.types.push_back(function.flattens ? TensorType{type.dtype, {type.count()}} : type);
    };
    for (const Operand& input : call.inputs) {
      const bool must_move = input.constant && !is_aligned(input.constant.data());
      choice.operands.emplace_back(Read{input.value, row_major(input.shape()), must_move ? data_alignment : 1});
      add_type(input.type);
    }
    for (const Operand& output : call.outputs) {
      choice.outputs.push_back(row_major(output.shape()));
      add_type(output.type);
    }
    choice.kernel = [signature](Queue& queue) -> Launch {
      if (!signature.library) throw Error({.code = ErrorCode::internal, .cause = "it was loaded only to be planned"});
      return [invocation = std::make_shared<Invocation>(signature, queue)](Addresses at) { invocation->run(at); };
    };
    return choice;
  };
}

}  // namespace tandem::tvm
