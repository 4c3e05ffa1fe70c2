#include "runtime/compile/detach.h"

#include <malloc.h>

#include <algorithm>
#include <functional>
#include <set>
#include <span>

#include "formats/files/private_file.h"
#include "formats/files/raw_bytes.h"

namespace tandem {
namespace {

// Bytes that belong to one constant, or to several that overlap, as a weight and its views do.
struct Stretch {
  std::string_view bytes;
  std::span<Tensor*> constants;

  Backing backing() const { return backing_of(bytes); }
  bool is_large() const { return bytes.size() >= least_spilled_bytes; }

  // A copy starts this far past an aligned address, which keeps every constant in it aligned.
  std::size_t lead() const { return reinterpret_cast<std::uintptr_t>(bytes.data()) % sizeof(std::int64_t); }

  void move_to(const char* copy, const std::shared_ptr<const void>& owner) const {
    for (Tensor* constant : constants) {
      const std::ptrdiff_t offset = bytes_of(*constant).data() - bytes.data();
      *constant = Tensor(constant->type(), const_cast<char*>(copy + offset), owner);
    }
  }
};

std::vector<Stretch> extents_of(std::span<Tensor*> constants) {
  std::ranges::sort(constants, std::less(), &Tensor::data);
  std::vector<Stretch> extents;
  for (Tensor*& constant : constants) {
    const std::string_view bytes = bytes_of(*constant);
    if (extents.empty() || !std::less()(bytes.begin(), extents.back().bytes.end())) {
      extents.push_back({bytes, {&constant, 1}});
      continue;
    }
    Stretch& last = extents.back();
    last = {{last.bytes.begin(), std::max(last.bytes.end(), bytes.end())}, {last.constants.data(), &constant + 1}};
  }
  return extents;
}

// Moves the large extents, or none.
bool move_to_file(const std::vector<Stretch>& extents) {
  PrivateFile file;
  std::vector<std::pair<const Stretch*, std::size_t>> offsets;
  for (const Stretch& extent : extents) {
    if (extent.is_large()) offsets.emplace_back(&extent, file.add(extent.bytes, extent.lead()));
  }
  const std::shared_ptr<const MappedFile> written = file.write();
  if (!written) return false;
  for (const auto& [extent, offset] : offsets) extent->move_to(written->bytes().data() + offset, written);
  return true;
}

void move_to_memory(const Stretch& extent) {
  const auto size = static_cast<std::int64_t>(extent.lead() + extent.bytes.size());
  const auto block = std::make_shared<Tensor>(TensorType{DType::uint8, {size}});
  char* const copy = reinterpret_cast<char*>(block->data()) + extent.lead();
  extent.bytes.copy(copy, extent.bytes.size());
  release_mapped_pages(extent.bytes);
  extent.move_to(copy, block);
}

// glibc keeps what is freed in the middle of its heap.
void return_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace

void detach_constants(std::vector<Tensor*> constants) {
  for (Tensor* constant : constants) {
    if (constant->bytes() == 0) *constant = Tensor(constant->type());
  }
  std::erase_if(constants, [](const Tensor* constant) { return constant->bytes() == 0; });
  std::vector<Stretch> extents = extents_of(constants);
  std::erase_if(extents, [](const Stretch& extent) { return extent.backing() == Backing::private_file; });
  const bool uses_heap =
      std::ranges::any_of(extents, [](auto& it) { return it.is_large() && it.backing() == Backing::memory; });
  const bool has_file = move_to_file(extents);
  for (const Stretch& extent : extents) {
    // A small constant may be all that keeps a block of large ones alive.
    if (has_file ? !extent.is_large() : extent.backing() == Backing::users_file) move_to_memory(extent);
  }
  if (has_file && uses_heap) return_free_memory();
}

Tensor put_away(const Tensor& folded, std::span<const Tensor> inputs) {
  const std::string_view bytes = bytes_of(folded);
  const auto holds_it = [&](const Tensor& input) {
    return !std::less()(bytes.begin(), bytes_of(input).begin()) && std::less()(bytes.begin(), bytes_of(input).end());
  };
  if (bytes.size() < least_spilled_bytes || backing_of(bytes) != Backing::memory ||
      std::ranges::any_of(inputs, holds_it))
    return folded;
  for (const Tensor& input : inputs) release_mapped_pages(bytes_of(input));
  Tensor moved = folded;
  Tensor* constant = &moved;
  move_to_file({{bytes, {&constant, 1}}});
  return moved;
}

// No kernel is chosen by the elements of a large real weight, so reports can still plan the model without them.
bool may_be_spent(const Tensor& constant) {
  return is_floating(constant.dtype()) && constant.bytes() >= least_spilled_bytes &&
         backing_of(bytes_of(constant)) != Backing::private_file;
}

std::vector<Tensor*> detach_unless_spent(std::vector<Tensor*> constants, std::vector<Weight>& weights) {
  std::set<const Tensor*> packed;
  std::set<const Tensor*> read_in_runs;
  for (Weight& weight : weights) {
    for (Tensor& source : weight.sources) {
      (weight.packing.fill ? packed : read_in_runs).insert(&source);
      constants.push_back(&source);
    }
  }
  std::vector<Tensor*> kept;
  std::vector<Tensor*> spent;
  for (const Stretch& extent : extents_of(constants)) {
    const auto is_spent = [&](const Tensor* it) { return packed.contains(it) && may_be_spent(*it); };
    const auto is_read = [&](const Tensor* it) { return read_in_runs.contains(it); };
    const bool goes =
        std::ranges::any_of(extent.constants, is_spent) && std::ranges::none_of(extent.constants, is_read);
    std::ranges::copy(extent.constants, std::back_inserter(goes ? spent : kept));
  }
  detach_constants(std::move(kept));
  return spent;
}

void discard_constants(std::vector<Tensor*> constants) {
  if (constants.empty()) return;
  const std::vector<Stretch> extents = extents_of(constants);
  const auto room_for = [](const Stretch& extent) {
    return ((extent.lead() + extent.bytes.size()) / buffer_alignment + 1) * buffer_alignment;
  };
  std::size_t size = 0;
  for (const Stretch& extent : extents) size += room_for(extent);
  const bool uses_heap = std::ranges::count(extents, Backing::memory, &Stretch::backing) > 0;
  const auto nothing = std::make_shared<const MappedFile>(MappedFile::discarded(size));
  const char* next = nothing->bytes().data();
  for (const Stretch& extent : extents) {
    extent.move_to(next + extent.lead(), nothing);
    next += room_for(extent);
  }
  if (uses_heap) return_free_memory();
}

}  // namespace tandem
