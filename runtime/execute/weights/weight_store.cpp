#include "runtime/execute/weights/weight_store.h"

namespace tandem {

WeightStore::Key WeightStore::key_of(const Weight& weight, bool streamed) {
  return {weight.source_keys(), weight.packing.form, weight.device, streamed};
}

Memory WeightStore::get(const Weight& weight, const std::function<Memory()>& make) {
  std::unique_lock lock(mutex_);
  if (stored_.size() >= sweep_at_) {
    std::erase_if(stored_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * stored_.size() + 1;
  }
  std::weak_ptr<Stored>& entry = stored_[key_of(weight, weight.streamed)];
  std::shared_ptr<Stored> stored = entry.lock();
  if (!stored) entry = stored = std::make_shared<Stored>(weight.sources, weight.home(), weight.packing.bytes);
  lock.unlock();
  if (const std::scoped_lock packing(stored->packing); !stored->is_ready) {
    stored->memory = make();
    stored->is_ready = true;
  }
  return {stored, stored->memory.get()};
}

std::shared_ptr<void> WeightStore::find(const Weight& weight, bool streamed) const {
  const std::scoped_lock lock(mutex_);
  const auto entry = stored_.find(key_of(weight, streamed));
  const std::shared_ptr<Stored> stored = entry == stored_.end() ? nullptr : entry->second.lock();
  return stored && stored->is_ready ? stored : nullptr;
}

void WeightStore::drop_sources(const Weight& weight) {
  const std::scoped_lock lock(mutex_);
  stored_.at(key_of(weight, weight.streamed)).lock()->sources.clear();
}

std::size_t WeightStore::bytes_on(DeviceId device) const {
  const std::scoped_lock lock(mutex_);
  std::size_t bytes = 0;
  for (const auto& [key, entry] : stored_) {
    if (const auto stored = entry.lock(); stored && stored->is_ready && stored->home == device) bytes += stored->bytes;
  }
  return bytes;
}

}  // namespace tandem
