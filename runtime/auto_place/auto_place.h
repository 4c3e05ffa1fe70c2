#pragma once

#include <string>
#include <vector>

#include "graph/inputs.h"
#include "planner/placement/placement.h"

namespace tandem {

class Compiler;

// The placement with the least predicted latency that keeps every pin and budget. Reproducible. Adds to `notes` what it
// had to assume. If nothing fits, it gives the placement that needs least of the accelerators, which planning refuses.
Choices choose_placement(const Graph& graph, const Options& options, std::vector<std::string>* notes = nullptr);

// As the Compiler's constructor, but a search uses no absent device unless Options::devices lists it.
Compiler compile_to_run(Graph graph, const Options& options);

// Lines for the user if the placement is predicted much slower than the one that a search finds with all pins lifted.
// None for a run on the CPU alone that names no device, nor for a graph that is not is_cheap_to_try.
std::vector<std::string> placement_warnings(const Compiler& compiler, const Shapes& shapes = {});

}  // namespace tandem
