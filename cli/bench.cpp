#include <algorithm>
#include <chrono>
#include <fstream>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/inputs.h"
#include "cli/pictures.h"
#include "cli/progress.h"
#include "cli/timed_runs.h"
#include "formats/file_transaction.h"
#include "kernels/registry.h"
#include "report/timing.h"
#include "runtime/auto_place.h"
#include "runtime/cost_model.h"
#include "runtime/loader.h"
#include "runtime/profiler.h"
#include "runtime/sweep.h"
#include "runtime/trial.h"

namespace tandem {
namespace {

constexpr Repeats usual_repeats{.least = 100, .most = 100};
constexpr Repeats sweep_repeats{.least = 5, .most = 100, .patience_ms = 500};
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
  explicit Benchmark(const Request& request)
      : request_(request),
        session_(std::make_shared<const Program>(load_model(request.model, request.options, Purpose::run),
                                                 request.options)) {}

  const Compiler& compiler() const { return session_.program().compiler(); }

  Timing run(std::span<const Tensor> inputs, const Repeats& repeats) {
    Timing timing{.load_ms = load_ms_, .threads = thread_count(request_.options)};
    std::vector<Tensor> outputs(compiler().graph().outputs.size());
    const auto run_once = [&] { session_.run(inputs, outputs); };

    // The first run is timed apart, because it allocates the outputs and plans for any free sizes.
    timing.first_run_ms = time_calls({}, run_once).front();
    for (int run = 1; run < request_.warmup; ++run) run_once();
    timing.run_ms = time_calls(repeats, run_once);
    timing.simulated = std::ranges::count(compiler().placement().devices, DeviceType::sim, &DeviceId::type) > 0;
    timing.peak_resident_bytes = resident_bytes("VmHWM") - resident_before_;
    timing.profile =
        profile(session_, inputs, outputs, static_cast<int>(std::min(timing.run_ms.size(), most_profiled_runs)));
    if (!request_.output.empty()) write_file(request_.output, to_trace(timing.profile));
    return timing;
  }

 private:
  const Request& request_;
  std::size_t resident_before_ = resident_bytes("VmRSS");
  Clock::time_point load_start_ = Clock::now();
  Executor session_;
  double load_ms_ = ms_since(load_start_);
};

void bench_once(const Request& request) {
  Benchmark benchmark(request);
  const Compiler& compiler = benchmark.compiler();
  cost_model(request.options, compiler.targets());  // A faulty cost file is refused before the wait, not after it.
  note_all(compiler.placement().notes);
  const std::vector<Tensor> inputs =
      gather_inputs(compiler.graph().input_specs, request.inputs, MissingInputs::make_random);
  const Timing timing = benchmark.run(inputs, repeats_for(request, usual_repeats));
  const Shapes shapes = shapes_of(compiler.graph(), inputs);
  const std::vector<std::string> warnings = placement_warnings(compiler, shapes);
  note_all(warnings);
  write_pictures(request, compiler, shapes, {.warnings = warnings, .timing = &timing});
  print(request.json ? to_json(timing) : to_text(timing));
}

void bench_sweep(Request request) {
  const Graph graph = load_model(request.model, request.options, Purpose::run);
  const std::vector<Tensor> inputs = inputs_to_time(graph, request);
  request.options.shapes = shapes_of(graph, inputs);
  const Compiler compiler(graph, request.options);
  note_all(compiler.placement().notes);

  const Repeats repeats = repeats_for(request, sweep_repeats);
  const bool shows_timing = request.json || !request.html.empty();
  std::optional<Timing> timing;
  if (!request.output.empty() || (shows_timing && can_run(compiler))) timing = Benchmark(request).run(inputs, repeats);
  const Sweep compared = [&] {
    ProgressBar bar;
    return sweep(graph, compiler, inputs, repeats, std::ref(bar));
  }();
  note_all(compared.notes);
  const std::vector<std::string> warnings = placement_warnings(compiler);
  note_all(warnings);
  write_pictures(request, compiler, {},
                 {.warnings = warnings, .timing = timing ? &*timing : nullptr, .sweep = &compared});
  print(request.json ? to_json(compared, timing) : to_text(compared));
}

}  // namespace

Status bench_command(const Request& request) {
  if (request.sweep) {
    bench_sweep(request);
  } else {
    bench_once(request);
  }
  return Status::done;
}

}  // namespace tandem
