#include <tandem/model.h>
#include <tandem/session_pool.h>

#include "base/text.h"
#include "runtime/compile/given_shapes.h"
#include "runtime/compile/loader.h"
#include "runtime/execute/executor.h"
#include "runtime/execute/program.h"
#include "runtime/measure/explain.h"
#include "runtime/serve/dispatcher.h"
#include "runtime/serve/with_errors.h"
#include "runtime/state/run.h"
#include "runtime/state/state_store.h"

namespace tandem {
namespace {

template <class Load>
std::shared_ptr<const Program> make_program(const Options& options, const Load& load, const std::string& path = {}) {
  return with_errors([&] {
    const ForkGuard guard;
    Options kept = options;
    kept.weights.clear();  // The graph has its own copies.
    return std::make_shared<Program>(load(), kept, path);
  });
}

template <class Report>
auto report_on(const Program& program, const Report& report) {
  const ForkGuard guard;
  program.refuse_if_inherited();
  return with_errors([&] { return for_given_shapes(report); });
}

// `runner` is a Session or a SessionPool.
template <class Runner>
std::vector<Tensor> run_by_name(Runner& runner, const Program& program, const std::map<std::string, Tensor>& inputs,
                                const RunOptions& options) {
  return with_errors([&] {
    const Graph& graph = program.compiler().graph();
    std::vector<Tensor> in_order(program.inputs().size());
    const InputFinder finder(program.inputs());
    std::optional<RunOptions> with_optional;
    located([&] { return graph.source; },
            [&] {
              for (const auto& [name, tensor] : inputs) {
                if (finder.find(name) || std::ranges::count(graph.optional_inputs, name, &InputSpec::name) == 0) {
                  in_order[finder.index_of(name)] = tensor;
                } else {
                  if (!with_optional) with_optional = options;
                  with_optional->optional_inputs[name] = tensor;
                }
              }
            });
    std::vector<Tensor> outputs(program.output_names().size());
    runner.run(in_order, outputs, with_optional ? *with_optional : options);
    return outputs;
  });
}

}  // namespace

Model::Model(std::shared_ptr<const Program> program) : program_(std::move(program)) {}

Model Model::load(const std::string& path, const Options& options) {
  return Model(make_program(options, [&] { return load_model(path, options, Purpose::run); }, path));
}

Model Model::from_memory(std::string_view model, std::string_view weights, const Options& options) {
  return Model(make_program(options, [&] { return load_from_memory({model, weights}, options); }));
}

const std::vector<InputSpec>& Model::inputs() const { return program_->inputs(); }
const std::vector<InputSpec>& Model::optional_inputs() const { return program_->compiler().graph().optional_inputs; }
const std::vector<std::string>& Model::notes() const { return program_->load_notes(); }
int Model::captured_graphs() const { return program_->captured_graphs; }

const std::vector<OutputSpec>& Model::outputs() const {
  const ForkGuard guard;
  return with_errors([&]() -> const auto& { return program_->outputs(); });
}

PlanSummary Model::plan(const Shapes& shapes) const {
  return report_on(*program_, [&] {
    PlanSummary summary = explain(program_->compiler(), shapes);
    for (std::string& note : program_->fallbacks()) {
      if (std::ranges::count(summary.notes, note) == 0) summary.notes.push_back(std::move(note));
    }
    return summary;
  });
}

std::string Model::plan_html(const Shapes& shapes) const {
  return report_on(*program_, [&] { return page_of(program_->compiler(), shapes); });
}

void Model::check_devices() const {
  const ForkGuard guard;
  with_errors([&] { program_->check_devices(); });
}

State Model::new_state() const {
  return with_errors([&] { return State(std::make_unique<StateStore>(program_)); });
}

State::State(std::unique_ptr<StateStore> store) : store_(std::move(store)) {}
State::State(State&&) noexcept = default;
State& State::operator=(State&&) noexcept = default;
State::~State() = default;

std::int64_t State::length() const { return StateStore::of(*this).length(); }
std::int64_t State::capacity() const { return StateStore::of(*this).spec().capacity; }

void State::truncate(std::int64_t length) {
  with_errors([&] { StateStore::of(*this).truncate(length); });
}

State State::copy() const {
  return with_errors([&] { return State(StateStore::of(*this).copy()); });
}

Session::Session(const Model& model)
    : executor_(with_errors([&] { return std::make_unique<Executor>(model.program_); })) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

std::vector<Tensor> Session::run(const std::map<std::string, Tensor>& inputs, const RunOptions& options) {
  return run_by_name(*this, executor_->program(), inputs, options);
}

void Session::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunOptions& options) {
  with_errors([&] { run_model(*executor_, inputs, outputs, options); });
}

void Session::run_together(std::span<RunRequest> requests, const std::function<void(RunRequest&)>& done) {
  with_errors([&] { tandem::run_together(*executor_, requests, done); });
}

void Session::capture() {
  with_errors([&] { executor_->capture(); });
}

void Session::release_memory() { executor_->release_memory(); }
void Session::use_stream(DeviceId device, void* stream) { executor_->use_stream(device, stream); }
void Session::keep_outputs_on(DeviceId device) { executor_->keep_outputs_on(device); }

SessionPool::SessionPool(const Model& model, const PoolOptions& options)
    : dispatcher_(with_errors([&] { return std::make_unique<Dispatcher>(model.program_, options); })) {}
SessionPool::SessionPool(SessionPool&&) noexcept = default;
SessionPool& SessionPool::operator=(SessionPool&&) noexcept = default;
SessionPool::~SessionPool() = default;

std::vector<Tensor> SessionPool::run(const std::map<std::string, Tensor>& inputs, const RunOptions& options) {
  return run_by_name(*this, dispatcher_->program(), inputs, options);
}

void SessionPool::run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunOptions& options) {
  with_errors([&] { dispatcher_->run(inputs, outputs, options); });
}

void SessionPool::submit(RunRequest request, std::function<void(RunRequest)> done) {
  with_errors([&] { dispatcher_->submit(std::move(request), std::move(done)); });
}

void SessionPool::release_memory() { dispatcher_->release_memory(); }
PoolStatus SessionPool::status() const { return dispatcher_->status(); }

}  // namespace tandem
