#pragma once

#include <list>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "runtime/bound_plan.h"
#include "runtime/program.h"
#include "runtime/resources.h"

namespace tandem {

// What a Session is: arenas, queues, and plans bound to their addresses.
class Executor {
 public:
  explicit Executor(std::shared_ptr<const Program> program);

  const Program& program() const { return *program_; }

  // As Session::run. With an observer, each kernel ends before the next step is issued.
  void run(std::span<const Tensor> inputs, std::span<Tensor> outputs, const Observer& observer = {});

  void use_stream(DeviceId device, void* stream);

 private:
  // The memory of one of the caller's tensors.
  struct Extent {
    std::uintptr_t begin;
    std::uintptr_t end;
    std::size_t argument;  // Inputs, then outputs.
  };

  BoundPlan& bind(std::shared_ptr<const LoadedPlan> loaded);
  BoundPlan& plan_for(std::span<const Tensor> inputs, std::span<const Tensor> outputs);
  void prepare_outputs(const Plan& plan, std::span<Tensor> outputs) const;
  void refuse_overlaps(std::span<const Tensor> inputs, std::span<const Tensor> outputs);
  void follow_streams(std::span<const Tensor> inputs, std::span<const Tensor> outputs);
  Error bad_argument(std::size_t argument, std::string cause, std::string mend) const;
  std::string name_of(std::size_t argument) const;

  std::shared_ptr<const Program> program_;
  Resources resources_;
  std::list<BoundPlan> plans_;  // The latest used first.
  std::vector<Extent> extents_;
  std::map<DeviceId, void*> streams_;  // The caller's, for each accelerator.
};

}  // namespace tandem
