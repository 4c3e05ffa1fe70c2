// What passes and kernels need to know of the internal attention operators.
#pragma once

#include <cstdint>

#include "graph/operator.h"

namespace tandem::ops {

// The length to which attention is padded, on a device that compiles a kernel for each. There are few distinct ones,
// and each is less than twice the length above 32. A length of 0 or 1 is kept.
std::int64_t padded_length(std::int64_t length);

// DotProductAttention, CausalAttention or RangedAttention.
bool is_attention_kernel(const Call& call);

// The inputs of those three. Only RangedAttention has the last two.
namespace ranged {
enum Input : std::size_t { queries, keys, values, mask, ends, sinks };
}

// The attributes of those three, with RangedAttention's meanings.
struct AttentionOptions {
  float scale = 1;
  float softcap = 0;
  bool causal = false;
  std::int64_t window = 0;
  bool zero_blind_rows = false;
  bool zero_nan_rows = false;

  static AttentionOptions of(const Call& call);
  Attributes attributes() const;
};

}  // namespace tandem::ops
