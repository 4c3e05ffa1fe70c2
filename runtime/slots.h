#pragma once

#include <span>
#include <vector>

#include "runtime/program.h"

namespace tandem {

// The tensors of one run, numbered as in Staging: the caller's, and those that the Session carries between stages.
class Slots {
 public:
  explicit Slots(const Program& program);

  // Starts a run. Both lists have the model's lengths. Refuses a tensor that is misaligned.
  void bind(std::span<const Tensor> inputs, std::span<Tensor> outputs);

  // Each answer is valid until the same question is asked again.
  Tensors inputs_of(const Stage& stage);
  std::span<const DeviceId> output_devices_of(const Stage& stage);

  // Gives each output of the stage memory of its type. Throws if the caller's does not fit, or overlaps another's.
  Tensors outputs_of(const Stage& stage, const Plan& plan);

  // What is held for the values that are carried into and out of the stage.
  DeviceBytes carried_bytes(const Stage& stage) const;

  void free_all();
  void free_outputs_of(const Stage& stage);

  // Frees every carried value but those that earlier stages left for this one and later ones.
  void free_all_but_live_at(std::size_t stage);

 private:
  struct Carried {
    DeviceId device;
    Memory memory = {};
    std::size_t capacity = 0;
    Tensor tensor = {};  // Undefined while the value is absent.
  };

  // The memory of one of the caller's tensors.
  struct Extent {
    std::uintptr_t begin;
    std::uintptr_t end;
    std::size_t slot;
  };

  std::size_t callers() const { return inputs_.size() + outputs_.size(); }
  const Tensor& at(std::size_t slot) const;
  void free(std::size_t slot);
  void prepare_output(std::size_t slot, const Binding& binding);
  void prepare_carried(Carried& carried, const Binding& binding) const;
  void refuse_overlaps();
  Error bad_argument(std::size_t slot, std::string cause, std::string mend) const;
  std::string name_of(std::size_t slot) const;

  const Program& program_;
  std::span<const Tensor> inputs_;
  std::span<Tensor> outputs_;
  std::vector<Carried> carried_;
  std::vector<const Tensor*> stage_inputs_;
  std::vector<const Tensor*> stage_outputs_;
  std::vector<DeviceId> stage_devices_;
  std::vector<Extent> extents_;
};

}  // namespace tandem
