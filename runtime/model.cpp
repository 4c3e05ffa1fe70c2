#include <tandem/model.h>

#include "graph/text.h"
#include "runtime/executor.h"
#include "runtime/explain.h"
#include "runtime/loader.h"
#include "runtime/program.h"

namespace tandem {

Model::Model(std::shared_ptr<const Program> program) : program_(std::move(program)) {}

Model Model::load(const std::string& path, const Options& options) {
  return Model(std::make_shared<Program>(load_model(path, options, Purpose::run), options));
}

const std::vector<InputSpec>& Model::inputs() const { return program_->compiler().graph().input_specs; }
const std::vector<OutputSpec>& Model::outputs() const { return program_->outputs(); }
const std::vector<std::string>& Model::notes() const { return program_->compiler().placement().notes; }
PlanSummary Model::plan(const Shapes& shapes) const { return explain(program_->compiler(), shapes); }

Session::Session(const Model& model) : executor_(std::make_unique<Executor>(model.program_)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

std::vector<Tensor> Session::run(const std::map<std::string, Tensor>& inputs, const RunOptions& options) {
  const Graph& graph = executor_->program().compiler().graph();
  std::vector<Tensor> in_order(graph.inputs.size());
  located([&] { return graph.source; },
          [&] {
            for (const auto& [name, tensor] : inputs) in_order[find_input(graph.input_specs, name)] = tensor;
          });
  std::vector<Tensor> outputs(graph.outputs.size());
  run(in_order, outputs, options);
  return outputs;
}

void Session::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunOptions& /*options*/) {
  executor_->run(inputs, outputs);
}

void Session::use_stream(DeviceId device, void* stream) { executor_->use_stream(device, stream); }

}  // namespace tandem
