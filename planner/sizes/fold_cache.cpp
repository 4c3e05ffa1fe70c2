#include "planner/sizes/fold_cache.h"

#include <algorithm>
#include <iterator>

#include "planner/sizes/fingerprint.h"

namespace tandem {

struct FoldCache::Entry {
  std::vector<Tensor> inputs;  // Holding them keeps their addresses, which are in the key, from being used again.
  std::vector<Tensor> results;

  // Inputs may own other entries. They are let go in a loop, since a long chain would overflow the stack.
  ~Entry() {
    thread_local std::vector<Tensor>* pending = nullptr;
    if (pending != nullptr) {
      std::ranges::move(inputs, std::back_inserter(*pending));
      return;
    }
    for (pending = &inputs; !inputs.empty();) {
      const Tensor last = std::move(inputs.back());
      inputs.pop_back();
    }
    pending = nullptr;
  }
};

std::vector<Tensor> FoldCache::get(const Call& call, std::size_t output,
                                   const std::function<std::vector<Tensor>()>& compute) {
  if (std::ranges::all_of(call.inputs, Fingerprint::is_small, &Operand::constant)) return compute();
  Fingerprint key = Fingerprint::of(call.op, call.attrs, output, call.inputs.size());
  for (const Operand& input : call.inputs) key << bool(input) << input.constant;
  for (const Operand& result : call.outputs) key << bool(result) << result.dtype();

  std::unique_lock lock(mutex_);
  std::shared_ptr<const Entry> entry = entries_[key.bytes()].lock();
  if (!entry) {
    lock.unlock();
    const auto made = std::make_shared<Entry>();
    made->results = compute();
    for (const Operand& input : call.inputs) made->inputs.push_back(input.constant);
    lock.lock();
    if (entries_.size() >= sweep_at_) {
      std::erase_if(entries_, [](const auto& held) { return held.second.expired(); });
      sweep_at_ = 2 * entries_.size() + 1;
    }
    std::weak_ptr<const Entry>& held = entries_[key.bytes()];
    entry = held.lock();
    if (!entry) held = entry = made;
  }
  std::vector<Tensor> results;
  for (const Tensor& result : entry->results) results.emplace_back(result.type(), result.data(), entry);
  return results;
}

}  // namespace tandem
