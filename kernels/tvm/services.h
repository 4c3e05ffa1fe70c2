// The runtime functions that TVM's generated code calls. No exception crosses that code's frames.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kernels/cuda/driver.h"
#include "kernels/tvm/convention.h"
#include "kernels/tvm/workspace_stack.h"

namespace tandem::tvm {

struct Context;

// A function that the code looks up by name. It remembers the address for good, so one holds nothing of a Session's.
using Callable = std::function<void(const Arguments&, Context&, WorkspaceStack& host_stack)>;
using Callables = std::map<std::string, Callable, std::less<>>;
using EntryPoints = std::map<std::string, EntryPoint>;
using LoadedModules = std::vector<std::shared_ptr<const cuda::Module>>;

// What the services use for the calls on one queue.
struct Context {
  const Callables& gpu_kernels;
  Queue& queue;
  DeviceId device;
  std::vector<WorkspaceStack> host_stacks =
      {};  // One for each thread; the first is the caller's. A sim's threads are its own.
  std::optional<WorkspaceStack> gpu_stack = {};
  LoadedModules modules = {};
  bool may_have_loans = false;  // The last call failed, and so kept its workspaces.
};

// The symbols that a library may import. Code from LLVM has pointers to be filled in instead, named "__" and these.
const std::map<std::string, void*>& services();

// Code looks a function up only when it first needs it. Those that Tandem may lack start with one of these.
inline constexpr std::array optional_prefixes = {"tvm.contrib.", "__tvm_prepare_global_barrier"};

// Whether Tandem has a function that code may look up.
bool provides(const std::string& name);

// The functions that a system library registers while `load` loads it.
EntryPoints registered_during(const std::function<void()>& load);

// Calls generated code. Throws if it, or a service that it used, failed.
void call(EntryPoint function, std::span<Argument> arguments, Tag* tags, Context& context);

}  // namespace tandem::tvm
