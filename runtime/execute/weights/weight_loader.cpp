#include "runtime/execute/weights/weight_loader.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <functional>
#include <numeric>

#include "base/text.h"
#include "base/threads/thread_pool.h"
#include "formats/files/mapped_file.h"
#include "formats/files/raw_bytes.h"
#include "runtime/execute/weights/page_slab.h"

namespace tandem {
namespace {

constexpr std::size_t least_bytes_per_thread = 1 << 20;

// One call takes half as long as a fault for each page. It is advice, which Linux before 5.14 declines.
void populate(const Memory& memory, std::size_t bytes) {
  constexpr int populate_write = 23;  // MADV_POPULATE_WRITE, which older headers lack.
  constexpr std::size_t least_bytes = 64 << 10;
  if (bytes >= least_bytes) madvise(memory.get(), bytes, populate_write);
}

Memory allocate_in(PageSlab& slab, CountedDevice& host, std::size_t bytes) {
  const Memory block = slab.take(bytes);  // It has no pages yet, so the budget still comes first.
  if (!block) return host.allocate(bytes);
  return {std::make_shared<std::pair<Memory, Memory>>(host.adopt(block.get(), bytes), block), block.get()};
}

Memory pack_to_stay(const Weight& weight, PageSlab& slab, CountedDevice& host, SavedPack* saved) {
  Memory packed = allocate_in(slab, host, weight.packing.bytes);
  populate(packed, weight.packing.bytes);
  if (saved == nullptr || !saved->read(weight, packed.get())) weight.packing.fill(weight.sources, packed.get());
  return packed;
}

Memory pack_to_upload(const Weight& weight, Device& host) {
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
    const Memory packed = pack_to_upload(weight, host);
    return {device.page_lock(packed, bytes), packed.get()};
  }
  std::byte* const as_given = weight.sources.front().data();
  if (weight.device.is_host()) return host.adopt(as_given, bytes);
  const Memory packed = weight.packing.fill ? pack_to_upload(weight, host) : Memory(Memory(), as_given);
  Memory uploaded = device.allocate(bytes);
  if (bytes > 0) device.write(uploaded.get(), packed.get(), bytes);
  return uploaded;
}

void refuse_discarded(const Weight& weight) {
  const auto is_gone = [](const Tensor& source) { return backing_of(bytes_of(source)) == Backing::discarded; };
  if (std::ranges::any_of(weight.sources, is_gone))
    throw Error({.code = ErrorCode::internal, .cause = "it is wanted again after its original was discarded"});
}

// Each thread takes the next index that is left. A failure stops them all, and is thrown when they have ended.
void share_out(std::span<const std::size_t> indices, int threads, const std::function<void(std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::exception_ptr> failures(threads);
  parallel_for(threads, [&](int thread) {
    try {
      for (std::size_t at = next++; at < indices.size(); at = next++) work(indices[at]);
    } catch (...) {
      failures[thread] = std::current_exception();
      next = indices.size();
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace

std::vector<Memory> WeightLoader::load(std::span<const Weight> weights) const {
  // A weight is in memory twice while it is packed, so the largest go first.
  std::vector<std::size_t> order(weights.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t index) { return weights[index].packing.bytes; });
  std::vector<std::size_t> to_pack;
  std::vector<std::size_t> others;
  std::size_t room = 0;
  for (const std::size_t index : order) {
    const Weight& weight = weights[index];
    const bool is_new = is_packed_for_host(weight) && !store.find(weight, false);
    (is_new ? to_pack : others).push_back(index);
    if (is_new) room += PageSlab::room_for(weight.packing.bytes);
  }

  CountedDevice& host = *devices.at(host_device);
  PageSlab slab(room);
  const auto make = [&](const Weight& weight) {
    refuse_discarded(weight);
    Memory made = is_packed_for_host(weight) ? pack_to_stay(weight, slab, host, saved)
                                             : store_on(*devices.at(weight.device), weight, host);
    for (const Tensor& original : weight.sources) {
      if (original.data() != made.get()) release_mapped_pages(bytes_of(original));
    }
    return made;
  };
  std::vector<Memory> loaded(weights.size());
  const auto load_one = [&](std::size_t index) {
    const Weight& weight = weights[index];
    loaded[index] = located([&] { return concat(source, ", weight ", quote(weight.name)); },
                            [&] { return store.get(weight, [&] { return make(weight); }); });
  };
  // Uploads go one by one, because a budget has room for one buffer to pack them in.
  std::ranges::for_each(others, load_one);
  const std::size_t useful_threads = std::min(to_pack.size(), room / least_bytes_per_thread);
  share_out(to_pack, static_cast<int>(std::clamp<std::size_t>(useful_threads, 1, threads)), load_one);
  return loaded;
}

}  // namespace tandem
