#include "kernels/tvm/kernel.h"

#include <cstring>

#include "graph/text.h"

namespace tandem::tvm {
namespace {

// A call of a function, apart from any queue.
struct Signature {
  std::shared_ptr<const Library> library;
  std::string name;
  EntryPoint entry = nullptr;
  DeviceId device;
  std::vector<TensorType> types = {};  // The inputs', then the outputs'.
  std::size_t input_count = 0;
};

// A call with its arguments laid out, so that a launch only fills in the addresses.
class Invocation {
 public:
  Invocation(Signature signature, Queue& queue)
      : signature_(std::move(signature)),
        context_(signature_.library->context_for(signature_.device, queue)),
        tags_(signature_.types.size(), Tag::tensor) {
    for (const TensorType& type : signature_.types) {
      headers_.push_back({nullptr, signature_.device.type, signature_.device.index, type.rank(), type_code(type.dtype),
                          type.shape.data()});
    }
    for (TensorHeader& header : headers_) arguments_.push_back({.pointer = &header});
  }

  // Only the caller's own tensors can be misaligned. They take a detour through a workspace.
  void run(Addresses addresses) {
    Pool& pool = context_->host_pools.front();
    pool.reclaim();
    for (std::size_t index = 0; index < headers_.size(); ++index) {
      headers_[index].data = addresses[index];
      if (reinterpret_cast<std::uintptr_t>(addresses[index]) % data_alignment == 0) continue;
      const std::size_t bytes = signature_.types[index].bytes();
      headers_[index].data = pool.take(bytes);
      if (index < signature_.input_count) std::memcpy(headers_[index].data, addresses[index], bytes);
    }
    located([&] { return concat("function ", quote(signature_.name)); },
            [&] { call(signature_.entry, arguments_, tags_.data(), *context_); });
    for (std::size_t index = signature_.input_count; index < headers_.size(); ++index) {
      if (headers_[index].data == addresses[index]) continue;
      std::memcpy(addresses[index], headers_[index].data, signature_.types[index].bytes());
    }
  }

 private:
  Signature signature_;
  std::shared_ptr<Context> context_;
  std::vector<TensorHeader> headers_;
  std::vector<Argument> arguments_;
  std::vector<Tag> tags_;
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

}  // namespace

OwnKernel kernel_of(const Function& function, const std::shared_ptr<const Library>& library) {
  const EntryPoint entry = library ? library->find(function.name) : nullptr;
  return [function, library, entry](const Call& call, DeviceId device) {
    require_suitable(function, device);
    KernelChoice choice{"tvm:" + function.name};
    Signature signature{library, function.name, entry, device, {}, call.inputs.size()};
    const auto add_type = [&](const TensorType& type) {
      signature.types.push_back(function.flattens ? TensorType{type.dtype, {type.count()}} : type);
    };
    for (const Operand& input : call.inputs) {
      choice.operands.emplace_back(Read{input.value, row_major(input.shape()), input.constant ? data_alignment : 1});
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
