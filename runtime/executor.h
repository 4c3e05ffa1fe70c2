#pragma once

#include <list>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "runtime/bound_plan.h"
#include "runtime/program.h"
#include "runtime/resources.h"
#include "runtime/slots.h"

namespace tandem {

// What a Session is: arenas, queues, and plans bound to their addresses.
class Executor {
 public:
  explicit Executor(std::shared_ptr<const Program> program);

  const Program& program() const { return *program_; }

  // As Session::run.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const RunOptions& options);
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const Observer& observer = {},
           const Stopwatch& stopwatch = {});

  void release_memory();
  void use_stream(DeviceId device, void* stream);

 private:
  // The arguments of a run.
  struct Run {
    std::span<const Tensor> inputs;
    std::span<Tensor> outputs;
    Oversight oversight;
  };

  void run_stages(const Run& run);
  void run_within_budgets(std::size_t stage, const Run& run);
  bool try_stage(std::size_t stage, const Run& run, Claim& claim);
  void unbind_all();
  BoundPlan& bind(std::size_t stage, std::shared_ptr<const LoadedPlan> loaded);
  BoundPlan* find_bound(std::size_t stage, Tensors inputs, std::span<const DeviceId> output_devices);
  void follow_streams(std::span<const Tensor> inputs, std::span<const Tensor> outputs);

  std::shared_ptr<const Program> program_;
  Resources resources_;
  Slots slots_;
  std::vector<std::list<BoundPlan>> plans_;  // For each stage, the latest used first.
  std::map<DeviceId, void*> streams_;        // The caller's, for each accelerator.
};

}  // namespace tandem
