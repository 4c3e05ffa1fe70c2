#include "runtime/loader.h"

#include "formats/model_file.h"
#include "formats/tvm/translate.h"
#include "graph/text.h"
#include "kernels/registry.h"
#include "kernels/tvm/kernel.h"

namespace tandem {
namespace {

std::shared_ptr<const tvm::Library> load_library(const tvm::LibraryFile& file, const Options& options) {
  file.require_this_processor();
  for (const char* prefix : tvm::optional_prefixes) tvm::require_callables(file.names_starting(prefix));
  return std::make_shared<tvm::Library>(file.linked_to(tvm::services()), file.exported_functions(),
                                        file.embedded().gpu_modules, thread_count(options));
}

Graph load_tvm_model(tvm::Artifacts artifacts, const std::string& source, const Options& options, Purpose purpose) {
  tvm::add_files(artifacts, options.params, options.lib);
  const std::optional<tvm::LibraryFile>& file = artifacts.library;
  std::shared_ptr<const tvm::Library> library;
  if (file && (purpose == Purpose::run || !options.lib.empty())) {
    library = located([&] { return options.lib.empty() ? source : printable(options.lib); },
                      [&] { return load_library(*file, options); });
  }

  // Without device_index, only the library shows that a graph is for a GPU.
  const bool has_gpu_code = file && !file->embedded().gpu_modules.empty();
  const auto kernel_of = [&](const tvm::GraphJson::Node& node, std::optional<DeviceType> compiled_for) {
    tvm::Function function{node.function, node.flattens};
    if (file) function.drives_gpu = has_gpu_code && compiled_for.value_or(DeviceType::cuda) == DeviceType::cuda;
    if (library || purpose == Purpose::plan) return tvm::kernel_of(function, library);
    throw Error({.code = ErrorCode::invalid_argument,
                 .cause = concat("its function ", quote(node.function), " is in a library, and none was given"),
                 .mend = "name the .so that was exported with the graph, with --lib"});
  };
  const tvm::Translation how{kernel_of, options.storage == Storage::keep, purpose == Purpose::run};
  GraphBuilder builder =
      located([&] { return source; }, [&] { return tvm::translate(artifacts.graph, artifacts.weights, how); });
  builder.source = source;
  if (has_gpu_code) builder.fallback_device = DeviceId{DeviceType::cuda};
  return builder.build();
}

}  // namespace

Graph load_model(const std::string& path, const Options& options, Purpose purpose) {
  auto model = load_model_file(path);
  if (auto* artifacts = std::get_if<tvm::Artifacts>(&model)) {
    return load_tvm_model(std::move(*artifacts), printable(path), options, purpose);
  }
  if (options.params.empty() && options.lib.empty()) return std::get<Graph>(std::move(model));
  throw Error({.code = ErrorCode::invalid_argument,
               .where = printable(path),
               .cause = "--params and --lib are for TVM graphs, and this is not one",
               .mend = "leave them out"});
}

}  // namespace tandem
