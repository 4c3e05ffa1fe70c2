// Plans a model with free sizes before any run has told them, so that its weights can be packed at load.
#pragma once

#include <optional>
#include <vector>

#include "runtime/compile/compiler.h"

namespace tandem {

struct GuessedPlan {
  Plan plan;                            // Of the first stage.
  std::vector<Weight> lasting_weights;  // Those whose form does not depend on the shapes.
  bool is_worth_keeping = false;        // All its weights last, and it may well serve the first run.
};

// Nothing for a model without matrix products, or one that refuses the guesses. Nor under a budget, where the shapes
// decide what is streamed, or beside the caller's code, which expects real shapes.
std::optional<GuessedPlan> guess_plan(const Compiler& compiler);

// The weights that a load makes.
std::vector<Weight> weights_at_load(const Compiler& compiler);

}  // namespace tandem
