#include <algorithm>
#include <chrono>
#include <fstream>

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
  explicit Benchmark(const std::function<std::shared_ptr<const Program>()>& load) : session_(load()) {}

  const Compiler& compiler() const { return session_.program().compiler(); }

  Timing run(const Request& request, std::span<const Tensor> inputs, const Repeats& repeats) {
    Timing timing{.load_ms = load_ms_, .threads = thread_count(request.options)};
    session_.set_inputs(inputs);
    const auto run_once = [&] { session_.run(); };

    // The first run is timed apart, because it allocates the outputs and plans for any free sizes.
    timing.first_run_ms = time_calls({}, run_once).front();
    for (int run = 1; run < request.warmup; ++run) run_once();
    timing.run_ms = time_calls(repeats, run_once);
    note_all(session_.program().fallbacks());
    timing.simulated = std::ranges::count(compiler().placement().devices, DeviceType::sim, &DeviceId::type) > 0;
    timing.peak_resident_bytes = resident_bytes("VmHWM") - resident_before_;
    timing.profile = profile(session_, static_cast<int>(std::min(timing.run_ms.size(), most_profiled_runs)));
    if (const auto rates =
            compiler().graph().state ? predict_token_rates(compiler(), compiler().plan_run()) : std::nullopt)
      timing.token_rates = measure_token_rates(session_, *rates, inputs, timing.median_ms());
    return timing;
  }

 private:
  std::size_t resident_before_ = resident_bytes("VmRSS");
  Clock::time_point load_start_ = Clock::now();
  Workload session_;
  double load_ms_ = ms_since(load_start_);
};

void bench_once(const Request& request) {
  std::optional<RunInputs> given;
  Benchmark benchmark([&] {
    Graph graph = load_model(request.model, request.options, Purpose::run);
    given.emplace(graph, request, MissingInputs::make_random);
    return std::make_shared<const Program>(std::move(graph), given->load_options());
  });
  const Compiler& compiler = benchmark.compiler();
  note_all(compiler.placement().notes);
  const std::vector<Tensor>& inputs = given->tensors();
  const Timing timing = benchmark.run(request, inputs, request.repeats(usual_repeats));
  const Shapes shapes = shapes_of(compiler.graph(), inputs);
  const std::vector<std::string> warnings = placement_warnings(compiler, shapes);
  warn_all(warnings);
  write_pictures(request, compiler, shapes, {.warnings = warnings, .timing = &timing});
  print(request.json ? to_json(timing) : to_text(timing));
}

void bench_sweep(const Request& request) {
  Graph graph = load_model(request.model, request.options, Purpose::run);
  RunInputs given(graph, request, MissingInputs::make_random);
  const std::vector<Tensor>& inputs = given.tensors();
  graph = with_sample(std::move(graph), given.sized_options());
  const Compiler compiler = compile(graph, given.sized_options());
  note_all(compiler.placement().notes);

  const Repeats repeats = request.repeats(sweep_repeats);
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
  }
  const Sweep compared = [&] {
    ProgressBar bar;
    return sweep(graph, compiler, inputs, repeats, std::ref(bar));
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
