// Guesses which arguments of a TVM graph are weights, so that a missing one can be reported.
#pragma once

#include <set>
#include <string>

#include "formats/tvm/graph_json.h"
#include "formats/tvm/streams.h"

namespace tandem::tvm {

// A graph does not tell its weights from its inputs. These are the arguments that are named as weights are.
std::set<std::string> named_as_weights(const GraphJson& graph, const Weights& given);

}  // namespace tandem::tvm
