// The ways in which exporters spell out GELU, SiLU, normalisations and attention.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "graph/operator.h"

namespace tandem {

// The one operator that several calls amount to.
struct Whole {
  std::string_view op;
  std::vector<Operand> inputs;
  Attributes attrs = {};
  bool has_transposed_keys = false;  // For attention: input 1 is as it was multiplied.
  Operand second_mask = {};  // For attention: it is added to input 3, and has one more axis, of size 1, in front.
  std::vector<ValueId> parts = {};  // The values that those calls write, the result first.
};

// The call that writes a value, or null if a pattern may not use it.
using Writers = std::function<const Call*(ValueId)>;

// Patterns are numbered from 0, in the order in which to try them.
int pattern_count();

std::optional<Whole> match_pattern(int pattern, const Operand& result, const Writers& writers);

}  // namespace tandem
