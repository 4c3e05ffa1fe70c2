#include "kernels/tvm/gpu_call.h"

#include <cstring>
#include <utility>

#include "base/text.h"

namespace tandem::tvm {
namespace {

// Scalars arrive with 64 bits. Those of an int32 come first, so only a float32 has to be rewritten.
Argument narrowed(Argument argument, GpuModule::Parameter parameter) {
  if (parameter != GpuModule::Parameter::float32) return argument;
  const auto single = static_cast<float>(argument.real);
  std::memcpy(&argument, &single, sizeof single);
  return argument;
}

cuda::Geometry geometry_of(const GpuModule::Kernel& kernel, const Arguments& arguments) {
  std::array<unsigned, 7> sizes{1, 1, 1, 1, 1, 1, 0};
  for (std::size_t index = 0; index < kernel.extents.size(); ++index) {
    const std::int64_t size = arguments.integer(kernel.parameters.size() + index);
    if (!std::in_range<unsigned>(size)) throw Error({.cause = concat("a launch cannot have a size of ", size)});
    if (size > 0) sizes[static_cast<int>(kernel.extents[index])] = size;
  }
  return {{sizes[0], sizes[1], sizes[2]}, {sizes[3], sizes[4], sizes[5]}, sizes[6]};
}

Callable launcher(const GpuModule::Kernel& kernel, std::size_t module, std::size_t index) {
  return [kernel, module, index](const Arguments& arguments, Context& context, WorkspaceStack& stack) {
    const std::size_t count = kernel.parameters.size();
    if (context.modules.empty()) throw Error({.cause = concat("it is a CUDA kernel, but runs on ", context.device)});
    if (arguments.values.size() != count + kernel.extents.size()) {
      throw Error({.cause = concat("it takes ", count + kernel.extents.size(), " arguments, but was given ",
                                   arguments.values.size())});
    }
    auto* values = reinterpret_cast<Argument*>(stack.take(count * (sizeof(Argument) + sizeof(void*))));
    auto* addresses = reinterpret_cast<void**>(values + count);
    for (std::size_t i = 0; i < count; ++i) {
      values[i] = narrowed(arguments.values[i], kernel.parameters[i]);
      addresses[i] = &values[i];
    }
    context.modules[module]->launch(index, geometry_of(kernel, arguments), addresses, context.queue);
    stack.give_back(values);
  };
}

}  // namespace

Callables gpu_callables(const std::vector<GpuModule>& modules) {
  Callables callables;
  for (std::size_t module = 0; module < modules.size(); ++module) {
    const std::vector<GpuModule::Kernel>& kernels = modules[module].kernels;
    for (std::size_t index = 0; index < kernels.size(); ++index) {
      callables.emplace(kernels[index].name, launcher(kernels[index], module, index));
    }
  }
  return callables;
}

LoadedModules load_modules(const std::vector<GpuModule>& modules, DeviceId gpu) {
  LoadedModules loaded;
  for (const GpuModule& module : modules) loaded.push_back(cuda::driver().load(gpu.index, module));
  return loaded;
}

}  // namespace tandem::tvm
