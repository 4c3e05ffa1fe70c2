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

// The inputs or outputs of a stage. An undefined tensor is an absent value.
using Tensors = std::span<const Tensor* const>;

// A plan with its weights on their devices.
struct LoadedPlan {
  Plan plan;
  std::vector<Memory> weights;  // One for each of Plan::weights.

  bool serves(Tensors inputs, std::span<const DeviceId> output_devices) const;
};

// What a Model is: a placed graph, its open devices, their weights, and plans for each stage's recent shapes.
// Safe to share between threads.
class Program {
 public:
  Program(Graph graph, const Options& options);
  explicit Program(Compiler compiler);

  const Compiler& compiler() const { return compiler_; }
  const std::vector<std::string>& output_names() const { return output_names_; }
  Device& device(DeviceId id) const { return *devices_.at(id); }

  // The first stage's plan, which was made at load, if no input has a free size.
  const std::shared_ptr<const LoadedPlan>& fixed_plan() const { return fixed_plan_; }

  // Each throws unless the caller's tensors suit the model. The first allocates nothing.
  void check_counts(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const;
  void check_types(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const;

  // Finds or makes a stage's plan.
  std::shared_ptr<const LoadedPlan> plan_for(std::size_t stage, Tensors inputs,
                                             std::span<const DeviceId> output_devices) const;

 private:
  void open_devices(const Options& options);
  std::shared_ptr<const LoadedPlan> load(Plan plan) const;

  Compiler compiler_;
  std::vector<std::string> output_names_;
  std::map<DeviceId, std::shared_ptr<Device>> devices_;
  std::shared_ptr<const LoadedPlan> fixed_plan_;

  mutable std::mutex mutex_;
  mutable WeightStore weights_;
  mutable std::vector<std::list<std::shared_ptr<const LoadedPlan>>> plans_;  // For each stage, the latest used first.
};

}  // namespace tandem
