// Turns a TVM graph into Tandem's nodes.
#pragma once

#include <functional>
#include <set>

#include "formats/tvm/graph_json.h"
#include "formats/tvm/streams.h"
#include "graph/builder.h"

namespace tandem::tvm {

struct Translation {
  // The kernel of a node that calls a function of the library. Throws if there can be none.
  std::function<OwnKernel(const GraphJson::Node&, std::optional<DeviceType> compiled_for)> kernel_of;
  // The weight that the library has linked in for an argument, or a default-constructed Tensor.
  std::function<Tensor(const GraphJson::Entry&)> linked_weight;
  std::set<std::string> inputs = {};  // Arguments that the user calls inputs, whatever their names suggest.
  bool keeps_storage = true;
  bool needs_weights = true;  // Otherwise a missing weight gets unspecified elements, which will do for a plan.
};

// A __copy becomes a Copy, a __nop a Reshape, and each other node gets an operator of its own, named tvm_op.
GraphBuilder translate(const GraphJson& graph, const Weights& weights, const Translation& how);

}  // namespace tandem::tvm
