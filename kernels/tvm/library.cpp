#include "kernels/tvm/library.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <system_error>

#include "base/text.h"
#include "kernels/tvm/gpu_call.h"

namespace tandem::tvm {
namespace {

Error cannot_load(const std::string& reason, std::string mend) {
  return Error({.code = ErrorCode::unsupported,
                .cause = concat("the library cannot be loaded: ", printable(reason)),
                .mend = std::move(mend)});
}

bool write_at(int file, std::string_view bytes, std::size_t offset) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t written = pwrite(file, bytes.data() + done, bytes.size() - done, static_cast<off_t>(offset + done));
    if (written < 0 && errno != EINTR) return false;
    done += std::max<ssize_t>(written, 0);
  }
  return true;
}

int file_in_memory(const Image& image) {
  const int file = memfd_create("tvm-library", MFD_CLOEXEC);
  const auto write = [&](const auto& piece) { return write_at(file, piece.second, piece.first); };
  if (file >= 0 && std::ranges::all_of(image, write)) return file;
  const std::string reason = std::generic_category().message(errno);
  if (file >= 0) close(file);
  throw cannot_load(reason, "free some memory, and allow this process to call memfd_create");
}

std::shared_ptr<void> open_image(const Image& pieces) {
  const int file = file_in_memory(pieces);
  const std::string path = concat("/proc/self/fd/", file);
  void* image = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (image == nullptr) {
    std::string reason = dlerror();
    close(file);
    if (reason.starts_with(path + ": ")) reason.erase(0, path.size() + 2);
    throw cannot_load(reason, "put the libraries that it needs in LD_LIBRARY_PATH, or compile the model without them");
  }
  return {image, [file, path](void* handle) {
            dlclose(handle);
            // An image that stays loaded keeps its path, which must then never name another.
            if (dlopen(path.c_str(), RTLD_NOW | RTLD_NOLOAD) == nullptr) close(file);
          }};
}

}  // namespace

Library::Library(const Image& image, const std::set<std::string>& exported, std::vector<GpuModule> gpu_modules,
                 int threads)
    : gpu_modules_(std::move(gpu_modules)), gpu_kernels_(gpu_callables(gpu_modules_)), threads_(threads) {
  functions_ = registered_during([&] { image_ = open_image(image); });
  // dlsym alone would also find the functions of the C library.
  for (const std::string& name : exported) {
    if (void* address = dlsym(image_.get(), name.c_str())) functions_[name] = reinterpret_cast<EntryPoint>(address);
  }
  for (const auto& [name, address] : services()) {
    if (!name.starts_with("TVM")) continue;
    if (void* slot = dlsym(image_.get(), concat("__", name).c_str())) *static_cast<void**>(slot) = address;
  }
}

EntryPoint Library::find(const std::string& name) const {
  if (const auto found = functions_.find(name); found != functions_.end()) return found->second;
  throw Error({.cause = concat("the library has no function ", quote(name)),
               .mend = "use the library that was exported from the same build as the graph"});
}

void* Library::linked_weight(std::int64_t storage_id) const {
  const auto lookup = functions_.find("_lookup_linked_param");
  if (lookup == functions_.end()) return nullptr;
  Argument id{storage_id};
  Tag tag = Tag::integer;
  Argument result{};
  Tag result_tag = Tag::null;
  const int status = lookup->second(&id, &tag, 1, &result, &result_tag, nullptr);
  return status == 0 && result_tag == Tag::pointer ? result.pointer : nullptr;
}

LoadedModules Library::modules_on(DeviceId gpu) const {
  const std::scoped_lock lock(mutex_);
  if (!loaded_modules_.contains(gpu)) loaded_modules_.emplace(gpu, load_modules(gpu_modules_, gpu));
  return loaded_modules_.at(gpu);
}

std::shared_ptr<Context> Library::context_for(DeviceId device, Queue& queue) const {
  const std::scoped_lock lock(mutex_);
  std::erase_if(contexts_, [](const auto& entry) { return entry.second.expired(); });
  if (std::shared_ptr<Context> context = contexts_[&queue].lock()) return context;

  const auto context = std::make_shared<Context>(gpu_kernels_, queue, device);
  const bool is_gpu = device.type == DeviceType::cuda;
  context->host_stacks.assign(threads_,
                              is_gpu ? WorkspaceStack(queue.allocators.host) : WorkspaceStack(queue.allocators.own));
  if (is_gpu) {
    context->gpu_stack.emplace(queue.allocators.own, &queue);
    context->modules = modules_on(device);
  }
  contexts_[&queue] = context;
  return context;
}

}  // namespace tandem::tvm
