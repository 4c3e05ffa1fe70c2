// Opens a model of any format, and saves a Tandem graph.
#pragma once

#include <string>
#include <variant>

#include "formats/model_source.h"
#include "formats/tvm/artifacts.h"
#include "graph/builder.h"

namespace tandem {

// Reads a Tandem graph, an ONNX model or a TVM model, told apart by content. It runs no code.
std::variant<GraphBuilder, tvm::Artifacts> read_model(const ModelSource& source);

// The same from a file, and built. Refuses a TVM model.
Graph load_graph(const std::string& path);

// Writes a Tandem graph, and its weights beside it as PATH.HASH.safetensors. After a failure or a kill, `path` holds
// the old graph or the new one, with its own weights. Earlier weights are kept, as other graphs may share them.
void save_graph(const Graph& graph, const std::string& path);

}  // namespace tandem
