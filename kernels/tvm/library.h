// Loads a TVM kernel library into the process.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "graph/gpu_module.h"
#include "kernels/tvm/services.h"

namespace tandem::tvm {

// The pieces of a file, by their offsets. A later one may cover an earlier. Gaps hold zeros, and take no memory.
using Image = std::map<std::size_t, std::string>;

// A kernel library in this process. Each is a private image with statics of its own, whatever file it came from, so two
// never meet, though their symbols have the same names. Safe to share between threads.
class Library {
 public:
  // Runs the image's constructors. It must be linked to the services already. `exported` names its own functions.
  Library(const Image& image, const std::set<std::string>& exported, std::vector<GpuModule> gpu_modules, int threads);

  // Throws if it has no such function.
  EntryPoint find(const std::string& name) const;

  // The data of a weight that TVM 0.8 linked into the code, or null.
  void* linked_weight(std::int64_t storage_id) const;

  // Its CUDA code on a GPU, loaded there if it is not yet.
  LoadedModules modules_on(DeviceId gpu) const;

  // What all calls on this queue share.
  std::shared_ptr<Context> context_for(DeviceId device, Queue& queue) const;

 private:
  std::shared_ptr<void> image_;
  EntryPoints functions_;
  std::vector<GpuModule> gpu_modules_;
  Callables gpu_kernels_;
  int threads_;

  mutable std::recursive_mutex mutex_;
  mutable std::map<Queue*, std::weak_ptr<Context>> contexts_;
  mutable std::map<DeviceId, LoadedModules> loaded_modules_;
};

}  // namespace tandem::tvm
