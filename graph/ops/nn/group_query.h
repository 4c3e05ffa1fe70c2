// The inputs of ONNX Runtime's GroupQueryAttention, by their positions.
#pragma once

#include <cstddef>
#include <string_view>

namespace tandem::ops::group_query {

inline constexpr std::string_view name = "com.microsoft.GroupQueryAttention";

enum Input : std::size_t {
  query,
  key,
  value,
  past_key,
  past_value,
  last_positions,  // seqlens_k: for each row, its tokens, old and new, less one.
  total_length,
  cosines,
  sines,
  positions,
  bias,
  sinks,
  key_scale,
  value_scale,
  query_norm,
  key_norm,
  query_lengths,
  input_count,
};

}  // namespace tandem::ops::group_query
