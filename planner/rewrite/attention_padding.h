// Pads the lengths of attention on a device that compiles a kernel for each length, so that few kernels serve all.
// Padding costs copies, so it starts only once a model's attention has been seen with a second length.
#pragma once

#include "planner/rewrite/expander.h"

namespace tandem {

// As the Target's functions of these names, for the call as it will be once it is padded.
bool keeps_whole(const TypedGraph& graph, const Target& target, const Call& call);
std::string note_on_parts(const TypedGraph& graph, const Target& target, const Call& call);

// Keys that are added are masked, and queries that are added are dropped, so no answer changes.
void pad_attention(TypedGraph& graph, const Folding& folding);

}  // namespace tandem
