#pragma once

#include <string>

#include "graph/graph.h"

namespace tandem {

// Reads a Tandem graph or an ONNX model, told apart by content.
Graph load_graph(const std::string& path);

// Writes a Tandem graph, and its weights beside it as PATH.HASH.safetensors. After a failure or a kill, `path` holds
// the old graph or the new one, with its own weights. Those that an earlier save to `path` wrote are removed.
void save_graph(const Graph& graph, const std::string& path);

}  // namespace tandem
