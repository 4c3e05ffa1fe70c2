#include <tandem/model.h>

#include <algorithm>
#include <chrono>

#include "cli/commands.h"
#include "cli/console.h"
#include "cli/inputs.h"
#include "kernels/registry.h"
#include "report/timing.h"
#include "report/words.h"

namespace tandem {
namespace {

using Clock = std::chrono::steady_clock;

double ms_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

std::map<std::string, Shape> shapes_of(const Model& model, const std::vector<Tensor>& inputs) {
  std::map<std::string, Shape> shapes;
  for (std::size_t index = 0; index < inputs.size(); ++index)
    shapes[model.inputs()[index].name] = inputs[index].shape();
  return shapes;
}

}  // namespace

Status bench_command(const Request& request) {
  const Clock::time_point load_start = Clock::now();
  const Model model = Model::load(request.model, request.options);
  Session session(model);
  Timing timing{.load_ms = ms_since(load_start), .threads = thread_count(request.options)};
  note_all(model.notes());

  // One run is never timed, because it allocates the outputs and plans for any free sizes.
  const std::vector<Tensor> inputs = gather_inputs(model.inputs(), request.inputs, MissingInputs::make_random);
  std::vector<Tensor> outputs(model.outputs().size());
  for (int run = 0; run < std::max(request.warmup, 1); ++run) session.run(inputs, outputs);

  timing.run_ms.resize(request.runs);
  for (double& ms : timing.run_ms) {
    const Clock::time_point start = Clock::now();
    session.run(inputs, outputs);
    ms = ms_since(start);
  }
  std::ranges::sort(timing.run_ms);
  timing.simulated = is_simulated(model.plan(shapes_of(model, inputs)));
  print(request.json ? to_json(timing) : to_text(timing));
  return Status::done;
}

}  // namespace tandem
