// The CPU's attention kernels, which hold the scores of only a few queries at a time.
#pragma once

#include "kernels/cpu/tiled/operands.h"

namespace tandem::cpu::tiled {

bool keeps_attention(const Call& call);
std::optional<KernelChoice> choose_attention(const Group& group, const Tuning& tuning);

// For many queries that all see every key. Each head's keys and values are packed once.
KernelChoice dense_attention(const Call& call, const Tuning& tuning);

// For few queries, or ones that see only some keys. It goes through those in tiles, with a running softmax.
KernelChoice ranged_attention(const Call& call, const Tuning& tuning);

// Rotary embeddings.
bool keeps_rotation(const Call& call);
std::optional<KernelChoice> choose_rotation(const Group& group, const Tuning& tuning);

// An operand with the axes batch, head, row and column.
struct Heads {
  Slot slot = no_slot;
  Strides strides = {0, 0, 0, 0};
  DType dtype = DType::float32;
  Index element_bytes = sizeof(float);

  // As it lies, unless its rows must be contiguous and are not.
  static Heads read(KernelChoice& choice, const Operand& operand, const Shape& shape, bool contiguous);

  template <class T = float>
  const T* row(Addresses addresses, Index batch, Index head, Index row = 0) const {
    if (slot == no_slot) return nullptr;
    const Index place = batch * strides[0] + head * strides[1] + row * strides[2];
    return reinterpret_cast<const T*>(addresses[slot] + place * element_bytes);
  }
};

}  // namespace tandem::cpu::tiled
