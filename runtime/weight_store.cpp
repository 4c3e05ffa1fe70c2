#include "runtime/weight_store.h"

#include "formats/mapped_file.h"

namespace tandem {
namespace {

constexpr std::size_t least_released_bytes = 64 << 10;

Memory pack_on_host(const Weight& weight, Device& host) {
  if (!weight.packing.fill) return {Memory(), weight.sources.front().data()};
  Memory packed = host.allocate(weight.packing.bytes);
  weight.packing.fill(weight.sources, packed.get());
  return packed;
}

Memory store_on(Device& device, const Weight& weight, Device& host) {
  Memory packed = pack_on_host(weight, host);
  if (weight.device.is_host()) return packed;
  Memory uploaded = device.allocate(weight.packing.bytes);
  if (weight.packing.bytes > 0) device.write(uploaded.get(), packed.get(), weight.packing.bytes);
  return uploaded;
}

}  // namespace

Memory WeightStore::get(const Weight& weight, Device& device, Device& host) {
  if (stored_.size() >= sweep_at_) {
    std::erase_if(stored_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * stored_.size() + 1;
  }
  std::vector<Source> sources;
  for (const Tensor& source : weight.sources) sources.emplace_back(source.data(), source.dtype(), source.shape());
  std::weak_ptr<Stored>& entry = stored_[{std::move(sources), weight.packing.form, weight.device}];
  std::shared_ptr<Stored> stored = entry.lock();
  if (!stored) {
    entry = stored = std::make_shared<Stored>(weight.sources, store_on(device, weight, host));
    const Tensor& source = weight.sources.front();
    if (stored->memory.get() != source.data() && source.bytes() >= least_released_bytes) release_mapped_pages(source);
  }
  return {stored, stored->memory.get()};
}

}  // namespace tandem
