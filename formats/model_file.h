#pragma once

#include <string>

#include "graph/graph.h"

namespace tandem {

// Reads a Tandem graph or an ONNX model, told apart by content.
Graph load_graph(const std::string& path);

// Writes a Tandem graph, and its weights beside it. On failure, the files that were there stay whole.
void save_graph(const Graph& graph, const std::string& path);

}  // namespace tandem
