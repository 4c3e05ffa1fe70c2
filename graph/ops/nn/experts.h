// Mixtures of experts: each token passes through the few feed-forward networks that a router chooses for it.
#pragma once

#include "graph/operator.h"

namespace tandem::ops {

// The inputs of the internal ExpertMatMul, which multiplies rows by the transposed matrices of their experts. It gives
// [tokens, choices, columns], in the type of the rows.
namespace expert {
enum Input : std::size_t {
  rows,     // [tokens, choices or 1, depth].
  chosen,   // int64 [tokens, choices], each in range.
  weights,  // [experts, columns, depth]. With `bits`, the last axis is bytes of codes, the first code lowest.
  scales,   // Only with `bits`: [experts, columns], or with a `block_size`, [experts, columns, blocks].
  zeros,    // Optional. As the scales, but with the last axis packed as the codes are. Otherwise the middle code.
};
}

// The share of the experts that one run of a call can read. 1 for any other operator.
double share_of_experts(const Call& call);

}  // namespace tandem::ops
