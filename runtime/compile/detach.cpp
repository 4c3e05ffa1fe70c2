#include "runtime/compile/detach.h"

#include <malloc.h>

#include <algorithm>
#include <functional>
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

}  // namespace tandem
