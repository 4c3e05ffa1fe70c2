#pragma once

#include <tandem/options.h>

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "kernels/device.h"
#include "runtime/compiler.h"
#include "runtime/weight_store.h"

namespace tandem {

// A plan with its weights on their devices.
struct LoadedPlan {
  Plan plan;
  std::vector<Memory> weights;  // One for each of Plan::weights.

  // Whether it is the plan for these inputs, and for outputs on these tensors' devices.
  bool serves(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const;
};

// What a Model is: a placed graph, its open devices, their weights, and a plan for each recent set of shapes.
// Safe to share between threads.
class Program {
 public:
  Program(Graph graph, const Options& options);

  const Compiler& compiler() const { return compiler_; }
  const std::vector<std::string>& output_names() const { return output_names_; }
  Device& device(DeviceId id) const { return *devices_.at(id); }

  // The plan that was made at load, if no input has a free size.
  const std::shared_ptr<const LoadedPlan>& fixed_plan() const { return fixed_plan_; }

  // Checks the tensors against the model, and finds or makes their plan.
  std::shared_ptr<const LoadedPlan> plan_for(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const;

 private:
  void open_devices(const Options& options);
  void check_arguments(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const;
  std::shared_ptr<const LoadedPlan> load(Plan plan) const;

  Compiler compiler_;
  std::vector<std::string> output_names_;
  std::map<DeviceId, std::shared_ptr<Device>> devices_;
  std::shared_ptr<const LoadedPlan> fixed_plan_;

  mutable std::mutex mutex_;
  mutable WeightStore weights_;
  mutable std::list<std::shared_ptr<const LoadedPlan>> plans_;  // The latest used first.
};

}  // namespace tandem
