#include <algorithm>
#include <chrono>
#include <fstream>

#include "cli/callers.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/destinations.h"
#include "cli/inputs.h"
#include "cli/pictures.h"
#include "cli/progress.h"
#include "kernels/registry.h"
#include "report/timing.h"
#include "runtime/auto_place/auto_place.h"
#include "runtime/auto_place/prompts.h"
#include "runtime/auto_place/trial.h"
#include "runtime/compile/loader.h"
#include "runtime/execute/sample_run.h"
#include "runtime/measure/profiler.h"
#include "runtime/measure/sweep.h"

namespace tandem {
namespace {

constexpr Repeats usual_repeats{.least = 100, .most = 100};
constexpr Repeats sweep_repeats{.least = 6, .most = 120, .patience_ms = 500};
constexpr Repeats serving_repeats{.least = 100, .most = 100'000, .patience_ms = 2000};
constexpr std::size_t most_profiled_runs = 9;

using Clock = std::chrono::steady_clock;

// One of the process's figures in /proc, or 0.
std::size_t resident_bytes(const std::string& figure) {
  std::ifstream status("/proc/self/status");
  std::size_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == figure + ':') status >> kibibytes;
  }
  return kibibytes << 10;
}

// A model whose loading was timed.
class Benchmark {
 public:
  explicit Benchmark(const std::function<std::shared_ptr<const Program>()>& load) : program_(load()) {}

  const std::shared_ptr<const Program>& program() const { return program_; }
  const Compiler& compiler() const { return program_->compiler(); }

  // Only once. It then frees its Session, to leave the budgets to a pool.
  Timing run(const Request& request, std::span<const Tensor> inputs, const Repeats& repeats) {
    Timing timing{.load_ms = load_ms_, .threads = thread_count(request.options)};
    session_->set_inputs(inputs);
    const auto run_once = [&] { session_->run(); };

    // The first run is timed apart, because it allocates the outputs and plans for any free sizes.
    timing.first_run_ms = time_calls({}, run_once).front();
    for (int run = 1; run < request.warmup; ++run) run_once();
    timing.run_ms = time_calls(repeats, run_once);
    note_all(program_->fallbacks());
    timing.simulated = std::ranges::count(compiler().placement().devices, DeviceType::sim, &DeviceId::type) > 0;
    timing.peak_resident_bytes = resident_bytes("VmHWM") - resident_before_;
    timing.profile = profile(*session_, static_cast<int>(std::min(timing.run_ms.size(), most_profiled_runs)));
    if (const auto rates =
            compiler().graph().state ? predict_token_rates(compiler(), compiler().plan_run()) : std::nullopt)
      timing.token_rates = measure_token_rates(*session_, *rates, inputs, timing.median_ms());
    session_.reset();
    return timing;
  }

 private:
  std::size_t resident_before_ = resident_bytes("VmRSS");
  Clock::time_point load_start_ = Clock::now();
  std::shared_ptr<const Program> program_;
  std::unique_ptr<Workload> session_ = std::make_unique<Workload>(program_);
  double load_ms_ = ms_since(load_start_);
};

Graph load_to_bench(const Request& request) {
  Graph graph = load_model(request.model, request.options, Purpose::run);
  if (request.callers == 0 || !graph.state) return graph;
  throw Error({ErrorCode::unsupported, request.model, "--callers cannot time a model with state",
               "leave out --callers to time the steps of one state, or --state to give each request its own cache"});
}

// The same placement of `graph`, with the sizes as free as the user left them, so that requests can be joined.
std::shared_ptr<const Program> with_batches(const Graph& graph, const Compiler& placed, const Options& given) {
  Options options = placed.options();
  options.place.clear();
  options.storage = Storage::replan;
  options.shapes = given.shapes;
  options.max_batch = given.max_batch;
  AutoChoices choices;
  for (const NodePlacement& node : placed.placement().nodes)
    choices.emplace_back(
        NodePlacement{node.folded ? host_device : node.device, "on trial", false, false, node.streams});
  return std::make_shared<const Program>(Compiler(without_pins(graph), options, choices));
}

void bench_once(const Request& request) {
  std::optional<RunInputs> given;
  Benchmark benchmark([&] {
    Graph graph = load_to_bench(request);
    given.emplace(graph, request, MissingInputs::make_random);
    return std::make_shared<const Program>(std::move(graph), given->load_options(), request.model);
  });
  const Compiler& compiler = benchmark.compiler();
  note_all(compiler.placement().notes);
  const std::vector<Tensor>& inputs = given->tensors();
  Timing timing = benchmark.run(request, inputs, request.repeats(usual_repeats));
  if (request.callers > 0)
    timing.serving = serve_callers(benchmark.program(), inputs, request, request.repeats(serving_repeats));
  const Shapes shapes = shapes_of(compiler.graph(), inputs);
  const std::vector<std::string> warnings = placement_warnings(compiler, shapes);
  warn_all(warnings);
  write_pictures(request, compiler, shapes, {.warnings = warnings, .timing = &timing});
  print(request.json ? to_json(timing) : to_text(timing));
}

void bench_sweep(const Request& request) {
  Graph graph = load_to_bench(request);
  RunInputs given(graph, request, MissingInputs::make_random);
  const std::vector<Tensor>& inputs = given.tensors();
  Options sized = given.sized_options();
  sized.max_batch = 1;
  graph = with_sample(std::move(graph), sized);
  const Compiler compiler = compile(graph, sized);
  note_all(compiler.placement().notes);

  const Repeats repeats = request.repeats(sweep_repeats);
  const auto serve = [&](std::shared_ptr<const Program> program, const Repeats& round) {
    if (request.options.max_batch > 1) program = with_batches(graph, program->compiler(), request.options);
    return serve_callers(program, inputs, request, round);
  };
  const bool shows_timing = request.json || !request.html.empty();
  std::optional<Timing> timing;
  if (!request.output.empty() || (shows_timing && can_run(compiler))) {
    Benchmark benchmark([&] {
      Graph fresh = load_model(request.model, request.options, Purpose::run);
      fresh = fresh.with_inputs(given.optional_names());
      fresh.sample = graph.sample;
      return std::make_shared<const Program>(std::move(fresh), compiler.options());
    });
    timing = benchmark.run(request, inputs, repeats);
    if (request.callers > 0) timing->serving = serve(benchmark.program(), repeats);
  }
  const Sweep compared = [&] {
    ProgressBar bar;
    return sweep(graph, compiler, inputs, repeats, std::ref(bar), {request.callers, serve});
  }();
  note_all(compared.notes);
  const std::vector<std::string> warnings = placement_warnings(compiler);
  warn_all(warnings);
  write_pictures(request, compiler, {},
                 {.warnings = warnings, .timing = timing ? &*timing : nullptr, .sweep = &compared});
  print(request.json ? to_json(compared, timing) : to_text(compared));
}

}  // namespace

Status bench_command(const Request& request) {
  check_destinations(request, "--trace");
  if (request.sweep) {
    bench_sweep(request);
  } else {
    bench_once(request);
  }
  return Status::done;
}

}  // namespace tandem
