#include "tests/fuzz/parsers.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>

#include "formats/json.h"
#include "formats/model_file.h"
#include "formats/npy.h"
#include "kernels/tvm/services.h"
#include "runtime/auto_place/auto_place.h"
#include "runtime/compile/loader.h"
#include "runtime/compile/output_specs.h"
#include "runtime/measure/explain.h"
#include "tests/fuzz/graph_mutations.h"
#include "tests/fuzz/onnx_mutations.h"
#include "tests/fuzz/seeds.h"
#include "tests/support/harness.h"

namespace tandem::fuzz {
namespace {

void plan_graph(Graph graph, Options options) {
  // Symbolic inference has the most to do while the sizes are free.
  if (!options.fuse) describe_outputs(Compiler(graph, options), nullptr);
  for (const InputSpec& input : graph.input_specs) {
    if (fixed_type(input)) continue;
    for (const Dim& dim : input.dims) options.shapes[input.name].push_back(dim.size < 0 ? 2 : dim.size);
  }
  const Compiler compiler = compile(std::move(graph), options);
  const PlanSummary summary = explain(compiler);
  // The warnings search over all of a cost file's devices, which is too slow to do for every input.
  if (options.costs.empty() || options.place_auto) placement_warnings(compiler);
  to_text(summary);
  to_json(summary);
}

void plan_tvm_model(tvm::Artifacts artifacts, const Options& options) {
  plan_graph(load_tvm_model(std::move(artifacts), "the model", options, Purpose::plan), options);
}

void plan_model(ModelSource::Memory memory, const Options& options) {
  auto model = read_model({.memory = memory});
  if (const auto* file = std::get_if<GraphBuilder>(&model)) return plan_graph(file->build(), options);
  plan_tvm_model(std::get<tvm::Artifacts>(std::move(model)), options);
}

void plan_json(std::string_view bytes, const Options& options) { plan_model({bytes}, options); }

// The model is also the file of its external data, if it names one.
[[maybe_unused]] void plan_onnx(std::string_view bytes, const Options& options) {
  plan_model({bytes, bytes.find("location") != std::string_view::npos ? bytes : ""}, options);
}

void plan_with_params(std::string_view bytes, const Options& options) {
  static const tvm::GraphJson graph = tvm::read_graph(*Json::parse(graph_for_params()));
  plan_tvm_model({graph, tvm::read_params({bytes})}, options);
}

// Takes a library, a package with one, or a blob alone, whose length can then change freely.
void plan_with_blob(std::string_view bytes, const Options& options) {
  std::optional<tvm::Artifacts> artifacts = tvm::read_package(MappedFile::borrow(bytes), "model.so");
  if (!artifacts) return plan_with_blob(library_around(bytes), options);
  // What a run asks of the file before it loads the code.
  const tvm::LibraryFile& library = artifacts->library.value();
  library.exported_functions();
  library.names_starting("tvm.");
  library.linked_to(tvm::services());
  plan_tvm_model(std::move(*artifacts), options);
}

void plan_with_safetensors(std::string_view bytes, const Options& options) {
  plan_model({graph_for_safetensors(), bytes}, options);
}

// The array gives an input its type, and is a weight too.
void plan_with_npy(std::string_view bytes, const Options& options) {
  const MappedFile file = MappedFile::borrow(bytes);
  if (!is_npy(file)) throw Error({.cause = "it is not an array"});
  const Tensor array = read_npy(file);
  InputSpec input = test::float_input("x", array.shape());
  input.dtype = array.dtype();
  const Attributes to_float{{"to", static_cast<std::int64_t>(DType::float32)}};
  const GraphBuilder graph{
      .inputs = {input},
      .constants = {{"w", array}},
      .nodes = {{"a", "Cast", {"x"}, to_float}, {"b", "Cast", {"w"}, to_float}, {"y", "Add", {"a", "b"}}},
      .outputs = {"y"}};
  plan_graph(graph.build(), options);
}

void plan_with_costs(std::string_view bytes, Options options) {
  static const Graph graph = std::get<GraphBuilder>(read_model({.memory = {{graph_for_costs()}}})).build();
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(fdopen(memfd_create("costs", 0), "w"), std::fclose);
  if (!file || write(fileno(file.get()), bytes.data(), bytes.size()) != std::ssize(bytes)) {
    throw std::runtime_error("cannot write a cost file");
  }
  options.costs = concat("/proc/self/fd/", fileno(file.get()));
  options.devices.clear();  // So that the search takes the file's.
  plan_graph(graph, options);
}

}  // namespace

const std::vector<Parser>& parsers() {
  static const std::vector<Parser> all{
      {"graph", plan_json, graph_seeds, mutate_graph},
      {"tvm", plan_json, tvm_seeds, mutate_tvm_graph},
      {"params", plan_with_params, params_seeds},
      {"blob", plan_with_blob, blob_seeds},
      {"safetensors", plan_with_safetensors, safetensors_seeds, mutate_safetensors},
      {"npy", plan_with_npy, npy_seeds},
      {"costs", plan_with_costs, costs_seeds, mutate_json},
#ifdef TANDEM_WITH_ONNX
      {"onnx", plan_onnx, onnx_seeds, mutate_onnx},
#endif
  };
  return all;
}

const Parser& parser_named(std::string_view name) {
  return parsers().at(std::ranges::find(parsers(), name, &Parser::name) - parsers().begin());
}

const std::vector<Options>& option_sets() {
  using test::cuda0;
  using test::sim0;
  static const std::vector<Options> all{
      {.threads = 1},
      {.threads = 1, .fuse = false},
      {.device = cuda0, .threads = 1},
      {.device = cuda0, .storage = Storage::replan, .threads = 1, .precision = Precision::fp16},
      {.device = sim0, .remap = {Remap::parse("cuda=sim")}, .threads = 1, .budgets = {{sim0, 16 << 10}}},
      {.threads = 1, .place_auto = true, .devices = {host_device, cuda0}},
  };
  return all;
}

std::optional<std::string> refusal_of(const Parser& parser, std::string_view bytes, const Options& options) {
  try {
    parser.plan(bytes, options);
    return std::nullopt;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::internal) throw;
    return error.what();
  }
}

}  // namespace tandem::fuzz
