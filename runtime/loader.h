#pragma once

#include <tandem/options.h>

#include <string>

#include "graph/graph.h"

namespace tandem {

// To be planned, a TVM graph needs neither its weights nor its library, and no code is loaded but Options::lib.
enum class Purpose { plan, run };

// Reads a model of any format, and joins a TVM graph to its weights and its library.
Graph load_model(const std::string& path, const Options& options, Purpose purpose);

}  // namespace tandem
