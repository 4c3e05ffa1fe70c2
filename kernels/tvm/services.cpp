#include "kernels/tvm/services.h"

#include <atomic>
#include <mutex>
#include <thread>
#include <utility>

#include "base/half.h"
#include "base/text.h"
#include "base/threads/thread_pool.h"
#include "kernels/tvm/half_calls.h"
#include "kernels/tvm/sort.h"

namespace tandem::tvm {
namespace {

// One call of generated code, which its threads share.
struct Frame {
  Context& context;
  std::mutex mutex = {};
  std::exception_ptr failure = {};  // The first.
};

// The services take no pointer to their runtime, so each thread notes whom it works for.
struct Worker {
  Frame* frame = nullptr;
  WorkspaceStack* host_stack = nullptr;
  bool in_task = false;
};

thread_local Worker worker;
thread_local EntryPoints* registry = nullptr;

// Gives the status of `work`, and keeps what it throws for the end of the call.
template <class Work>
int status_of(const Work& work) noexcept {
  if (worker.frame == nullptr) return -1;
  try {
    work();
    return 0;
  } catch (...) {
    const std::scoped_lock lock(worker.frame->mutex);
    if (!worker.frame->failure) worker.frame->failure = std::current_exception();
    return -1;
  }
}

Error code_failure(std::string cause) {
  return Error({.code = ErrorCode::device_failure,
                .cause = std::move(cause),
                .mend = "check that the graph and the library come from one build, for this device"});
}

void set_last_error(const char* message) {
  status_of([&] { throw code_failure(printable(message)); });
}

WorkspaceStack& pool_for(DeviceType type) {
  if (type != DeviceType::cuda) return *worker.host_stack;
  if (!worker.frame->context.gpu_stack) throw code_failure("it asks for memory on a GPU, but does not run on one");
  return *worker.frame->context.gpu_stack;
}

void* allocate_workspace(DeviceType type, int /*index*/, std::uint64_t bytes, int /*kind*/, int /*bits*/) {
  void* address = nullptr;
  status_of([&] { located([] { return "a workspace"; }, [&] { address = pool_for(type).take(bytes); }); });
  return address;
}

int free_workspace(DeviceType type, int /*index*/, void* address) {
  return status_of([&] { located([] { return "a workspace"; }, [&] { pool_for(type).give_back(address); }); });
}

// The tasks of one parallel launch.
struct Team {
  std::atomic<bool> failed = false;
  std::atomic<std::int64_t> arrivals = 0;
};

struct TaskEnvironment {
  Team* team;  // Null if the tasks do not all run at once.
  std::int32_t task_count;
};

using Task = int (*)(int index, TaskEnvironment* environment, void* closure);

int parallel_launch(Task task, void* closure, int wanted) {
  const Worker caller = worker;
  if (caller.frame == nullptr) return -1;
  std::vector<WorkspaceStack>& stacks = caller.frame->context.host_stacks;
  Team team;
  const auto take_share = [&](int thread, int threads) {
    const int count = wanted > 0 ? wanted : threads;
    TaskEnvironment environment{count <= threads ? &team : nullptr, count};
    const Worker before =
        std::exchange(worker, {caller.frame, thread == 0 ? caller.host_stack : &stacks[thread], true});
    for (int index = thread; index < count; index += threads) {
      if (task(index, &environment, closure) != 0) team.failed = true;
    }
    worker = before;
  };
  if (caller.in_task || stacks.size() == 1) {
    take_share(0, 1);
  } else {
    ThreadTeam threads(static_cast<int>(stacks.size()));
    threads.run(threads.size(), [&](int thread) { take_share(thread, threads.size()); });
  }
  return team.failed ? -1 : 0;
}

// Gives up once a task has failed, since that one will never arrive.
int parallel_barrier(int /*index*/, TaskEnvironment* environment) {
  Team* team = environment->team;
  if (team == nullptr) return status_of([] { throw code_failure("its barrier needs more threads than there are"); });
  const std::int64_t all_arrived = (team->arrivals++ / environment->task_count + 1) * environment->task_count;
  while (team->arrivals < all_arrived) {
    if (team->failed) return -1;
    std::this_thread::yield();
  }
  return 0;
}

// Launches name their GPU themselves, so there is only the type to check.
void set_device(const Arguments& arguments, Context& context, WorkspaceStack& /*stack*/) {
  if (arguments.integer(0) == static_cast<int>(context.device.type)) return;
  throw code_failure(concat("it was compiled for DLPack device type ", arguments.integer(0), ", not ", context.device));
}

const Callables& own_callables() {
  const auto on_host = [](void (*function)(const Arguments&, WorkspaceStack&)) {
    return [function](const Arguments& arguments, Context& /*context*/, WorkspaceStack& stack) {
      function(arguments, stack);
    };
  };
  static const Callables callables = {{"__tvm_set_device", set_device},
                                      {"tvm.contrib.sort.argsort", on_host(argsort)},
                                      {"tvm.contrib.sort.argsort_nms", on_host(argsort_nms)},
                                      {"tvm.contrib.sort.sort", on_host(sort)},
                                      {"tvm.contrib.sort.topk", on_host(topk)}};
  return callables;
}

int get_function(void* /*module*/, const char* name, const Callables::value_type** handle) {
  return status_of([&] {
    for (const Callables* callables : {&worker.frame->context.gpu_kernels, &own_callables()}) {
      const auto found = callables->find(std::string_view(name));
      if (found == callables->end()) continue;
      *handle = &*found;
      return;
    }
    throw code_failure(concat("it calls ", quote(name), ", which neither Tandem nor the library has"));
  });
}

int call_function(const Callables::value_type* handle, const Argument* values, const Tag* tags, int count,
                  Argument* /*result*/, Tag* result_tag) {
  *result_tag = Tag::null;
  return status_of([&] {
    located([&] { return printable(handle->first); },
            [&] { handle->second({std::span(values, count), tags}, worker.frame->context, *worker.host_stack); });
  });
}

int register_symbol(const char* name, void* address) noexcept {
  const bool is_data = std::string_view(name).find("__tvm_") != std::string_view::npos;
  if (registry != nullptr && !is_data) (*registry)[name] = reinterpret_cast<EntryPoint>(address);
  return 0;
}

}  // namespace

const std::map<std::string, void*>& services() {
  const auto address = [](auto* function) { return reinterpret_cast<void*>(function); };
  static void* module_context = nullptr;  // The code only hands it back.
  static const std::map<std::string, void*> table = {
      {"TVMAPISetLastError", address(set_last_error)},
      {"TVMBackendAllocWorkspace", address(allocate_workspace)},
      {"TVMBackendFreeWorkspace", address(free_workspace)},
      {"TVMBackendGetFuncFromEnv", address(get_function)},
      {"TVMBackendParallelBarrier", address(parallel_barrier)},
      {"TVMBackendParallelLaunch", address(parallel_launch)},
      {"TVMBackendRegisterSystemLibSymbol", address(register_symbol)},
      {"TVMFuncCall", address(call_function)},
      {"__extendhfsf2", address(extend_half)},
      {"__gnu_f2h_ieee", address(to_float16)},
      {"__gnu_h2f_ieee", address(from_float16)},
#ifdef __x86_64__
      {"__truncdfhf2", address(truncate_double)},
#endif
      {"__truncsfhf2", address(truncate_single)},
      {"__tvm_module_ctx", address(&module_context)},
  };
  return table;
}

bool provides(const std::string& name) { return own_callables().contains(name); }

EntryPoints registered_during(const std::function<void()>& load) {
  EntryPoints functions;
  registry = &functions;
  const std::shared_ptr<void> end(nullptr, [](void* /*nothing*/) { registry = nullptr; });
  load();
  return functions;
}

void call(EntryPoint function, std::span<Argument> arguments, Tag* tags, Context& context) {
  if (std::exchange(context.may_have_loans, false)) {
    for (WorkspaceStack& stack : context.host_stacks) stack.reclaim();
    if (context.gpu_stack) context.gpu_stack->reclaim();
  }
  Frame frame{context};
  Argument result{};
  Tag result_tag = Tag::null;
  worker = {&frame, context.host_stacks.data()};
  const int status =
      function(arguments.data(), tags, static_cast<int>(arguments.size()), &result, &result_tag, nullptr);
  worker = {};
  if (status == 0 && !frame.failure) return;
  context.may_have_loans = true;
  if (frame.failure) std::rethrow_exception(frame.failure);
  throw code_failure(concat("it failed with status ", status));
}

}  // namespace tandem::tvm
