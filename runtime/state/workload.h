// Runs one request again and again, for the commands that time or compare a model.
#pragma once

#include <memory>
#include <vector>

#include "runtime/state/run.h"
#include "runtime/state/state_store.h"

namespace tandem {

// With state, each run finds the same one: as full as the request's shapes say, or else half full, of random numbers.
class Workload {
 public:
  explicit Workload(std::shared_ptr<const Program> program) : executor_(program), program_(std::move(program)) {}

  const Program& program() const { return *program_; }

  // The caller's inputs of the next runs.
  void set_inputs(std::span<const Tensor> inputs);

  // The outputs are allocated once.
  const std::vector<Tensor>& run(const RunExtras& extras = {});

 private:
  Executor executor_;
  std::shared_ptr<const Program> program_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
  std::unique_ptr<StateStore> state_;
};

// Seeded inputs of typical_shapes for a graph with state: tokens from all of its vocabulary, and masks that hide none.
std::vector<Tensor> typical_inputs(const Graph& graph, std::span<const InputSpec> specs, std::int64_t tokens);

}  // namespace tandem
