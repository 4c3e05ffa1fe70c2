#include "runtime/compile/output_specs.h"

#include <algorithm>

#include "planner/symbolic/infer.h"

namespace tandem {
namespace {

using SizeNames = std::vector<std::string>;  // As in Inference.

// The file's name for a size stands, unless it is that of an input's size, and the two are proved to differ.
Dim describe_size(const symbolic::Size& size, const std::string& declared, const SizeNames& names) {
  if (const std::optional<std::int64_t> fixed = size.fixed()) return {*fixed};
  if (!size.has_only_symbols_below(static_cast<int>(names.size()))) return {.symbol = declared};
  if (!declared.empty() && std::ranges::find(names, declared) == names.end()) return {.symbol = declared};
  const std::optional<int> symbol = size.as_symbol();
  return {.symbol = symbol ? names[*symbol] : ""};
}

// Past a custom operator, nothing can be proved, and the file is believed on the element type and the rank.
OutputSpec describe_output(symbolic::ValueInfo info, const OutputSpec& declared, const SizeNames& names) {
  if (info.opaque && !info.dtype) info.dtype = declared.dtype;
  if (info.opaque && !info.shape && declared.dims) info.shape.emplace(declared.dims->size());
  OutputSpec spec{.dtype = info.dtype};
  if (!info.shape) return spec;
  const bool has_names = declared.dims && declared.dims->size() == info.shape->size();
  std::vector<Dim>& dims = spec.dims.emplace();
  for (const symbolic::Size& size : *info.shape) {
    dims.push_back(describe_size(size, has_names ? (*declared.dims)[dims.size()].symbol : "", names));
  }
  return spec;
}

void describe_planned_outputs(const Compiler& compiler, const Plan& plan, std::vector<OutputSpec>& specs) {
  const std::vector<int>& slots = compiler.staging().stages.front().outputs;
  for (std::size_t index = 0; index < slots.size(); ++index) {
    const std::size_t output = slots[index] - compiler.graph().inputs.size();
    if (output >= specs.size() || plan.outputs[index].absent) continue;
    specs[output].dtype = plan.outputs[index].type.dtype;
    std::vector<Dim>& dims = specs[output].dims.emplace();
    for (const std::int64_t size : plan.outputs[index].type.shape) dims.push_back({size});
  }
}

}  // namespace

std::vector<OutputSpec> describe_outputs(const Compiler& compiler, const Plan* fixed_plan) {
  const Graph& graph = compiler.graph();
  std::vector<OutputSpec> specs(graph.outputs.size());
  if (fixed_plan != nullptr) describe_planned_outputs(compiler, *fixed_plan, specs);
  if (graph.state) specs.resize(graph.state->caller_outputs);
  std::optional<symbolic::Inference> inference;
  for (std::size_t index = 0; index < specs.size(); ++index) {
    if (!specs[index].dims) {
      if (!inference) inference = symbolic::infer_outputs(graph, compiler.evaluator());
      const OutputSpec declared = graph.declared_outputs.empty() ? OutputSpec() : graph.declared_outputs[index];
      specs[index] = describe_output(inference->outputs[index], declared, inference->names);
    }
    specs[index].name = graph.values[graph.outputs[index]].name;
  }
  return specs;
}

}  // namespace tandem
