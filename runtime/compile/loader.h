// Loads a Graph from a file or from memory, with the caller's operators and weights.
#pragma once

#include <tandem/options.h>

#include <string>

#include "formats/model_source.h"
#include "formats/tvm/artifacts.h"
#include "graph/graph.h"

namespace tandem {

// To be planned, a TVM graph needs neither its weights nor its library, and no code is loaded but Options::lib.
enum class Purpose { plan, run };

// Reads a model of any format, and joins a TVM graph to its weights and its library.
Graph load_model(const std::string& path, const Options& options, Purpose purpose);

Graph load_from_memory(ModelSource::Memory memory, const Options& options);

// `source` names the model in messages.
Graph load_tvm_model(tvm::Artifacts artifacts, const std::string& source, const Options& options, Purpose purpose);

// For a model that is not TVM's.
void refuse_tvm_options(const Options& options, const std::string& source);

}  // namespace tandem
