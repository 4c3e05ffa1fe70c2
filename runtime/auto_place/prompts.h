// Plans and places the long prompts of a model with state, whose costs differ from those of single tokens.
#pragma once

#include <optional>
#include <vector>

#include "runtime/compile/compiler.h"

namespace tandem {

// Searches again for a long prompt, and sets Compiler::prompt_placement if that is predicted clearly faster. The state
// and the nodes on accelerators stay, and the CPU's nodes may join them, with their weights streamed.
void place_prompts(Compiler& compiler, const std::vector<DeviceId>& candidates);

// From the plans of one token, which is given, and of a prompt. Nothing unless the model has state and takes tokens.
std::optional<TokenRates> predict_token_rates(const Compiler& compiler, const Plan& step);

}  // namespace tandem
