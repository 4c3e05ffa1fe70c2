// Stops constant folding from taking unbounded memory or time on a hostile file.
#pragma once

#include <cstdint>
#include <optional>

#include "graph/graph.h"

namespace tandem {

// Keeps what folding makes of one graph in proportion to its weights. Each call throws once a limit is passed.
class FoldingLimit {
 public:
  FoldingLimit() = default;

  // The graph's constants count as its weights, so none may be folded yet.
  explicit FoldingLimit(const Graph& graph);

  // The same for one plan under a budget on the CPU, which replaces the fixed part of the limit.
  FoldingLimit within(std::uint64_t budget) const;

  // The same limits, with nothing counted yet.
  FoldingLimit unused() const;

  std::uint64_t made_bytes() const { return made_bytes_; }

  void count_constant(const TensorType& type);

  // The call's arithmetic and its outputs.
  void count_call(const Call& call);

 private:
  std::uint64_t weight_bytes_ = 0;
  std::optional<std::uint64_t> budget_;
  std::uint64_t made_bytes_ = 0;
  std::uint64_t operations_ = 0;
};

}  // namespace tandem
