#include <algorithm>
#include <chrono>
#include <fstream>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/inputs.h"
#include "formats/file_transaction.h"
#include "kernels/registry.h"
#include "report/timing.h"
#include "runtime/loader.h"
#include "runtime/profiler.h"

namespace tandem {
namespace {

constexpr int most_profiled_runs = 9;

using Clock = std::chrono::steady_clock;

double ms_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

// One of the process's figures in /proc, or 0.
std::size_t resident_bytes(const std::string& figure) {
  std::ifstream status("/proc/self/status");
  std::size_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == figure + ':') status >> kibibytes;
  }
  return kibibytes << 10;
}

}  // namespace

Status bench_command(const Request& request) {
  const std::size_t resident_before = resident_bytes("VmRSS");
  const Clock::time_point load_start = Clock::now();
  const auto program =
      std::make_shared<const Program>(load_model(request.model, request.options, Purpose::run), request.options);
  const Compiler& compiler = program->compiler();
  Executor session(program);
  Timing timing{.load_ms = ms_since(load_start), .threads = thread_count(request.options)};
  note_all(compiler.placement().notes);

  // The first run is timed apart, because it allocates the outputs and plans for any free sizes.
  const std::vector<Tensor> inputs =
      gather_inputs(compiler.graph().input_specs, request.inputs, MissingInputs::make_random);
  std::vector<Tensor> outputs(compiler.graph().outputs.size());
  const Clock::time_point first_start = Clock::now();
  session.run(inputs, outputs);
  timing.first_run_ms = ms_since(first_start);
  for (int run = 1; run < request.warmup; ++run) session.run(inputs, outputs);

  timing.run_ms.resize(request.runs);
  for (double& ms : timing.run_ms) {
    const Clock::time_point start = Clock::now();
    session.run(inputs, outputs);
    ms = ms_since(start);
  }
  std::ranges::sort(timing.run_ms);
  timing.simulated = std::ranges::count(compiler.placement().devices, DeviceType::sim, &DeviceId::type) > 0;
  timing.peak_resident_bytes = resident_bytes("VmHWM") - resident_before;
  timing.profile = profile(session, inputs, outputs, std::min(request.runs, most_profiled_runs));
  if (!request.output.empty()) write_file(request.output, to_trace(timing.profile));
  print(request.json ? to_json(timing) : to_text(timing));
  return Status::done;
}

}  // namespace tandem
