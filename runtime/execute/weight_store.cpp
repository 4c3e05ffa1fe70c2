#include "runtime/execute/weight_store.h"

#include <sys/mman.h>

#include "formats/files/mapped_file.h"
#include "formats/files/raw_bytes.h"

namespace tandem {
namespace {

// One call takes half as long as a fault for each page. It is advice, which Linux before 5.14 declines.
void populate(const Memory& memory, std::size_t bytes) {
  constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, which older headers lack.
  constexpr std::size_t least_bytes = 64 << 10;
  if (bytes >= least_bytes) madvise(memory.get(), bytes, populate_write);
}

Memory pack_on_host(const Weight& weight, Device& host) {
  Memory packed = host.allocate(weight.packing.bytes);
  populate(packed, weight.packing.bytes);
  if (weight.packing.fill) {
    weight.packing.fill(weight.sources, packed.get());
  } else {
    host.write(packed.get(), weight.sources.front().data(), weight.packing.bytes);
  }
  return packed;
}

Memory store_on(Device& device, const Weight& weight, CountedDevice& host) {
  const std::size_t bytes = weight.packing.bytes;
  if (weight.streamed) {
    const Memory packed = pack_on_host(weight, host);
    return {device.page_lock(packed, bytes), packed.get()};
  }
  std::byte* const as_given = weight.sources.front().data();
  if (weight.device.is_host()) return weight.packing.fill ? pack_on_host(weight, host) : host.adopt(as_given, bytes);
  const Memory packed = weight.packing.fill ? pack_on_host(weight, host) : Memory(Memory(), as_given);
  Memory uploaded = device.allocate(bytes);
  if (bytes > 0) device.write(uploaded.get(), packed.get(), bytes);
  return uploaded;
}

}  // namespace

WeightStore::Key WeightStore::key_of(const Weight& weight, bool streamed) {
  return {weight.source_keys(), weight.packing.form, weight.device, streamed};
}

Memory WeightStore::get(const Weight& weight, Device& device, CountedDevice& host) {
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
    stored->memory = store_on(device, weight, host);
    stored->is_ready = true;
    for (const Tensor& source : weight.sources) {
      if (source.data() != stored->memory.get()) release_mapped_pages(bytes_of(source));
    }
  }
  return {stored, stored->memory.get()};
}

std::shared_ptr<void> WeightStore::find(const Weight& weight, bool streamed) const {
  const std::scoped_lock lock(mutex_);
  const auto entry = stored_.find(key_of(weight, streamed));
  const std::shared_ptr<Stored> stored = entry == stored_.end() ? nullptr : entry->second.lock();
  return stored && stored->is_ready ? stored : nullptr;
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
