#include <onnx/onnx_pb.h>

#include <fstream>
#include <unordered_set>

#include "formats/graph_file.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/tensor_proto.h"
#include "formats/onnx/unique_names.h"
#include "formats/onnx/upgrade.h"
#include "graph/text.h"

namespace tandem {
namespace {

using ONNX_NAMESPACE::AttributeProto;
using ONNX_NAMESPACE::GraphProto;
using ONNX_NAMESPACE::ModelProto;
using ONNX_NAMESPACE::NodeProto;
using ONNX_NAMESPACE::ValueInfoProto;

Error unsupported(std::string cause, std::string mend) {
  return Error({.code = ErrorCode::unsupported, .cause = std::move(cause), .mend = std::move(mend)});
}

bool is_standard(std::string_view domain) { return domain.empty() || domain == "ai.onnx"; }

std::int64_t opset_of(const ModelProto& model) {
  for (const auto& opset : model.opset_import()) {
    if (!is_standard(opset.domain())) continue;
    if (opset.version() >= oldest_onnx_opset && opset.version() <= newest_opset) return opset.version();
    throw unsupported(concat("opset ", opset.version(), " is not supported"),
                      concat("export or convert the model to an opset from ", oldest_onnx_opset, " to ", newest_opset));
  }
  throw Error(
      {.cause = "the model names no ONNX opset, so it may be truncated", .mend = "download or export it again"});
}

// Spelt so that only what Tandem can run matches one of its operators.
std::string operator_name(const NodeProto& node) {
  if (!is_standard(node.domain())) return concat(node.domain(), '.', node.op_type());
  const bool has_subgraph = std::ranges::any_of(node.attribute(), [](const AttributeProto& attribute) {
    return attribute.has_g() || !attribute.graphs().empty();
  });
  return concat(node.op_type(), has_subgraph ? " with a subgraph" : "");
}

// Names that the file gives come first, so that no made-up name displaces one.
void name_nodes(GraphProto& graph) {
  UniqueNames names;
  std::vector<NodeProto*> nameless;
  for (NodeProto& node : *graph.mutable_node()) {
    if (node.name().empty() || !names.take(node.name())) nameless.push_back(&node);
  }
  for (NodeProto* node : nameless) {
    std::string wanted = node->name();
    if (wanted.empty() && !node->output().empty()) wanted = node->output(0);
    node->set_name(names.take_like(wanted.empty() ? node->op_type() : wanted));
  }
}

// Comes first: a model with such operators often has types and attributes that would be refused one at a time.
void refuse_unsupported_operators(const GraphProto& graph) {
  GraphBuilder unknown;
  for (const NodeProto& node : graph.node()) {
    std::string op = operator_name(node);
    if (find_operator(op) == nullptr) unknown.nodes.push_back({node.name(), std::move(op)});
  }
  if (!unknown.nodes.empty()) unknown.build();
}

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

Attribute read_attribute(AttributeProto& attribute, TensorProtoReader& tensors) {
  switch (attribute.type()) {
    case AttributeProto::INT:
      return attribute.i();
    case AttributeProto::FLOAT:
      return attribute.f();
    case AttributeProto::STRING:
      return attribute.s();
    case AttributeProto::INTS:
      return Ints(attribute.ints().begin(), attribute.ints().end());
    case AttributeProto::FLOATS:
      return Floats(attribute.floats().begin(), attribute.floats().end());
    case AttributeProto::TENSOR:
      return tensors.take(*attribute.mutable_t());
    default:
      throw unsupported(concat("the attribute ", quote(attribute.name()), " is of type ",
                               lower_case(AttributeProto::AttributeType_Name(attribute.type()))),
                        "export the model with numbers and dense tensors only");
  }
}

NodeSpec read_node(NodeProto& proto, TensorProtoReader& tensors) {
  if (proto.output().empty()) throw Error({.cause = "it has no outputs", .mend = "remove it"});
  NodeSpec node{.name = proto.name(),
                .op = proto.op_type(),
                .inputs = {proto.input().begin(), proto.input().end()},
                .outputs = {proto.output().begin(), proto.output().end()}};
  for (AttributeProto& attribute : *proto.mutable_attribute()) {
    if (node.attrs.has(attribute.name())) {
      throw Error({.cause = concat("the attribute ", quote(attribute.name()), " appears twice"), .mend = "remove one"});
    }
    node.attrs.set(attribute.name(), read_attribute(attribute, tensors));
  }
  return node;
}

// A Constant in any other form is left to its operator.
void add_node(GraphBuilder& model, NodeSpec node) {
  if (node.op == "Constant" && node.attrs.has("value") && node.attrs.entries().size() == 1) {
    model.constants.emplace_back(node.outputs.front(), node.attrs.tensor("value"));
  } else {
    model.nodes.push_back(std::move(node));
  }
}

GraphBuilder read_graph(GraphProto& graph, TensorProtoReader& tensors) {
  if (!graph.sparse_initializer().empty()) throw unsupported("it has sparse weights", "export it with dense ones");
  GraphBuilder model;
  std::unordered_set<std::string> initialised;
  for (auto& tensor : *graph.mutable_initializer()) {
    initialised.insert(tensor.name());
    located([&] { return concat("tensor ", quote(tensor.name())); },
            [&] { model.constants.emplace_back(tensor.name(), tensors.take(tensor)); });
  }
  for (const ValueInfoProto& input : graph.input()) {
    if (initialised.contains(input.name())) continue;
    located([&] { return concat("input ", quote(input.name())); }, [&] { model.inputs.push_back(read_input(input)); });
  }
  for (NodeProto& node : *graph.mutable_node()) {
    located([&] { return concat("node ", quote(node.name()), " (", node.op_type(), ')'); },
            [&] { add_node(model, read_node(node, tensors)); });
  }
  for (const ValueInfoProto& output : graph.output()) model.outputs.push_back(output.name());
  return model;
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
  GraphProto& graph = *proto.mutable_graph();
  name_nodes(graph);
  refuse_unsupported_operators(graph);
  const std::int64_t opset = opset_of(proto);

  TensorProtoReader tensors(path);
  GraphBuilder model = read_graph(graph, tensors);
  upgrade_operators(model, opset);
  return model;
}

}  // namespace tandem
