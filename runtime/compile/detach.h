// Makes a loaded model independent of its files.
#pragma once

#include <tandem/tensor.h>

#include <span>
#include <vector>

#include "planner/plan.h"

namespace tandem {

// Gives the constants memory that depends on no file of the user's. Those that overlapped still overlap.
// Any later plan may read a constant again, but most are read once, to be packed or uploaded. So the large ones move
// to a private file, where they take no memory, if there is a disk for it.
void detach_constants(std::vector<Tensor*> constants);

// For a constant that was just folded from `inputs`: frees their pages, and moves it to a private file if it is large.
// So a model whose weights are all transposed or cast is never whole in memory, let alone twice.
Tensor put_away(const Tensor& folded, std::span<const Tensor> inputs);

// The rest is for a model that needs only one plan, and so need not keep what that plan packs.

// Whether detaching the constant should wait for the plan. Only then may the planner see it in a file of the user's.
bool may_be_spent(const Tensor& constant);

// Detaches the constants and the sources of the weights, but for those that only packing reads, which it returns.
std::vector<Tensor*> detach_unless_spent(std::vector<Tensor*> constants, std::vector<Weight>& weights);

// Leaves each constant its type, and an address that overlaps the same others, but no elements. See Backing::discarded.
void discard_constants(std::vector<Tensor*> constants);

}  // namespace tandem
