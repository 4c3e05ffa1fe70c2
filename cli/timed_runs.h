#pragma once

#include <vector>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "graph/graph.h"
#include "graph/inputs.h"
#include "graph/text.h"
#include "runtime/stopwatch.h"

// What the commands that time several placements of a model share.
namespace tandem {

inline Repeats repeats_for(const Request& request, const Repeats& usual) {
  return request.runs ? Repeats{.least = *request.runs, .most = *request.runs} : usual;
}

// The files that were given, and random tensors for the rest.
inline std::vector<Tensor> inputs_to_time(const Graph& graph, const Request& request) {
  const std::vector<InputSpec> specs =
      located([&] { return graph.source; }, [&] { return fix_sizes(graph.input_specs, request.options.shapes); });
  return gather_inputs(specs, request.inputs, MissingInputs::make_random);
}

}  // namespace tandem
