#include "runtime/execute/loaded_plan.h"

#include <algorithm>
#include <mutex>

namespace tandem {

Error LoadedPlan::fault(int kernel) const {
  const Error::Fields& planned = plan->kernels[kernel].fault.value();
  Error::Fields fields = resizing && resizing->kernels[kernel] ? resizing->kernels[kernel]->fault.value() : planned;
  fields.where = planned.where;
  return Error(fields);
}

bool LoadedPlan::matches(Tensors inputs, std::span<const DeviceId> output_devices) const {
  const auto fits = [](const Tensor* tensor, const Binding& binding) {
    if (!*tensor || binding.absent) return !*tensor && binding.absent;
    return tensor->type() == binding.type && tensor->device() == binding.device &&
           std::equal(tensor->data(), tensor->data() + binding.elements.bytes(), binding.elements.data());
  };
  return std::ranges::equal(inputs, sizes().inputs, fits) &&
         std::ranges::equal(output_devices, sizes().outputs, {}, {}, &Binding::device);
}

std::optional<LoadedPlan::Hold> LoadedPlan::hold() const {
  if (!eviction_lock) return Hold();
  Hold held(eviction_lock->runs);
  if (eviction_lock->evicted) return std::nullopt;
  return held;
}

// New runs are turned away first, so that they cannot keep it waiting.
void LoadedPlan::evict() const {
  if (!eviction_lock) return;
  eviction_lock->evicted = true;
  {
    const ForkWindow window;
    const std::scoped_lock until_unused(eviction_lock->runs);
  }
  const std::scoped_lock lock(eviction_lock->freeing);
  weights.clear();
}

}  // namespace tandem
