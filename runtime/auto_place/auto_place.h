// The entry points of --place auto, and the warning for a placement that it would beat.
#pragma once

#include <string>
#include <vector>

#include "runtime/compile/compiler.h"

namespace tandem {

// A Compiler for these options. Under Options::place_auto, the search chooses its devices first.
Compiler compile(Graph graph, const Options& options);

// The same, but the search uses no absent device unless Options::devices lists it.
Compiler compile_to_run(Graph graph, const Options& options);

// Lines for the user if the placement is predicted much slower than the one that a search finds with all pins lifted.
// None for a run on the CPU alone that names no device, nor for a graph that is not is_cheap_to_try.
std::vector<std::string> placement_warnings(const Compiler& compiler, const Shapes& shapes = {});

}  // namespace tandem
