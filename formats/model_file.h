#pragma once

#include <string>
#include <variant>

#include "formats/tvm/artifacts.h"
#include "graph/graph.h"

namespace tandem {

// Reads a Tandem graph, an ONNX model or a TVM model, told apart by content. It runs no code.
std::variant<Graph, tvm::Artifacts> load_model_file(const std::string& path);

// The same, but refuses a TVM model.
Graph load_graph(const std::string& path);

// Writes a Tandem graph, and its weights beside it as PATH.HASH.safetensors. After a failure or a kill, `path` holds
// the old graph or the new one, with its own weights. Those that an earlier save to `path` wrote are removed.
void save_graph(const Graph& graph, const std::string& path);

}  // namespace tandem
