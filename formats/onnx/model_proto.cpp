#include <onnx/onnx_pb.h>

#include <fstream>
#include <unordered_set>

#include "formats/graph_file.h"
#include "formats/onnx/flatten.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/refusals.h"
#include "formats/onnx/tensor_proto.h"
#include "graph/text.h"

namespace tandem {
namespace {

using ONNX_NAMESPACE::GraphProto;
using ONNX_NAMESPACE::ModelProto;
using ONNX_NAMESPACE::ValueInfoProto;

InputSpec read_input(const ValueInfoProto& input) {
  if (!input.type().has_tensor_type()) throw unsupported("it is not a dense tensor", "export it as a tensor");
  const auto& type = input.type().tensor_type();
  InputSpec spec{.name = input.name(), .dtype = dtype_from_onnx(type.elem_type())};
  if (!type.has_shape()) throw unsupported("it declares no shape", "give it one; any of the sizes may be symbolic");
  for (const auto& dim : type.shape().dim()) {
    // Exporters also mark unrelated free axes with -1, "?" or "None".
    const bool named = is_symbol(dim.dim_param()) && dim.dim_param() != "None";
    spec.dims.push_back({.size = dim.has_dim_value() && dim.dim_value() >= 0 ? dim.dim_value() : -1,
                         .symbol = named ? dim.dim_param() : ""});
  }
  return spec;
}

std::vector<InputSpec> read_inputs(const GraphProto& graph, Refusals& refusals) {
  std::unordered_set<std::string> initialised;
  for (const auto& tensor : graph.initializer()) initialised.insert(tensor.name());
  std::vector<InputSpec> inputs;
  for (const ValueInfoProto& input : graph.input()) {
    if (initialised.contains(input.name())) continue;
    refusals.attempt(concat("input ", quote(input.name())), [&] { inputs.push_back(read_input(input)); });
  }
  return inputs;
}

}  // namespace

GraphBuilder read_onnx_model(const std::string& path) {
  // Streamed, since a mapping would be resident next to the parsed weights.
  std::ifstream stream(path, std::ios::binary);
  ModelProto proto;
  if (!proto.ParseFromIstream(&stream) || !proto.has_graph()) {
    throw Error({.cause = "it is neither a Tandem graph nor an ONNX model, or it is truncated",
                 .mend = "download or export it again; an ONNX model over 2 GB needs external data"});
  }
  Refusals refusals;
  TensorProtoReader tensors(path);
  GraphBuilder model{.inputs = read_inputs(proto.graph(), refusals)};
  for (const ValueInfoProto& output : proto.graph().output()) model.outputs.push_back(output.name());
  flatten(proto, tensors, model, refusals);
  refusals.throw_if_any();
  return model;
}

}  // namespace tandem
