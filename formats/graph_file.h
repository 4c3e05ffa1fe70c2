// Tandem's own graph format, which docs/graph-format.md describes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/json.h"
#include "formats/model_source.h"
#include "graph/builder.h"

namespace tandem {

// Stands for the shape of an input that has no rank.
inline constexpr std::string_view any_shape = "...";

inline constexpr std::string_view graph_format = "tandem-graph";
inline constexpr std::int64_t graph_version = 1;
inline constexpr std::int64_t oldest_graph_opset = 21;
inline constexpr std::int64_t newest_opset = 27;  // That of ONNX 1.22.

// Whether an axis's text is a name, and not a number, a mistyped number or "?".
bool is_symbol(std::string_view text);

// Errors leave it to the caller to name the source.
GraphBuilder read_graph_file(const Json& document, const ModelSource& source);

// The constants that belong in the weights file: those that a node or an output uses.
std::vector<std::pair<std::string, Tensor>> weights_of(const Graph& graph);

// The graph with one node per line. `weights_name` is empty if there is no weights file.
std::string graph_file_text(const Graph& graph, const std::string& weights_name);

}  // namespace tandem
