// Finds and loads the plugin.

#include "kernels/cuda/driver.h"

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <filesystem>

#include "base/text.h"

namespace tandem::cuda {
namespace {

namespace fs = std::filesystem;

constexpr const char* plugin_name = "libtandem_cuda.so";

Error unavailable(std::string cause, std::string mend) {
  return Error({.code = ErrorCode::device_unavailable, .cause = std::move(cause), .mend = std::move(mend)});
}

// The folder of the library or program that this code is in. Empty if it cannot be told.
fs::path own_folder() {
  Dl_info info;
  link_map* object = nullptr;
  if (dladdr1(plugin_name, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) == 0) return {};
  std::error_code unknown;
  return fs::canonical(*object->l_name != '\0' ? object->l_name : "/proc/self/exe", unknown).parent_path();
}

// A bare name leaves the search to the system.
fs::path find_plugin() {
  const fs::path folder = own_folder();
  for (const fs::path& path : {folder / plugin_name, folder.parent_path() / "lib" / plugin_name}) {
    std::error_code unknown;
    if (path.is_absolute() && fs::exists(path, unknown)) return path;
  }
  return plugin_name;
}

const Driver& load() {
  if (TANDEM_WITH_CUDA == 0) {
    throw unavailable("this build has no CUDA back end",
                      "build Tandem where CUDA Toolkit 13 and cuDNN 9 are installed");
  }
  const fs::path path = find_plugin();
  void* plugin = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (plugin == nullptr) {
    const std::string cause = printable(dlerror());
    throw unavailable(concat("the CUDA back end cannot be loaded: ", cause),
                      cause.starts_with(plugin_name)
                          ? concat("put ", plugin_name, " beside the program, or its folder in LD_LIBRARY_PATH")
                          : "install CUDA 13 and cuDNN 9, and put their libraries' folders in LD_LIBRARY_PATH");
  }
  const auto entry = reinterpret_cast<decltype(&tandem_cuda_driver)>(dlsym(plugin, "tandem_cuda_driver"));
  if (const Driver* found = entry != nullptr ? entry(TANDEM_VERSION) : nullptr) return *found;
  throw unavailable(concat(printable(path.string()), " is not the CUDA back end of Tandem ", TANDEM_VERSION),
                    "replace it with the one that was built with this program");
}

}  // namespace

const Driver& driver() {
  static const Driver& loaded = load();
  static const pid_t loader = getpid();
  if (getpid() == loader) return loaded;
  throw unavailable("this process was forked from one that had started CUDA, which does not survive a fork",
                    "fork before any GPU is named or listed, or start the process anew, as with spawn");
}

}  // namespace tandem::cuda
