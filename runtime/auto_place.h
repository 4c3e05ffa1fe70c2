#pragma once

#include "planner/placement.h"

namespace tandem {

// The placement with the least predicted latency that keeps every pin and budget. Reproducible.
Choices choose_placement(const Graph& graph, const Options& options);

}  // namespace tandem
