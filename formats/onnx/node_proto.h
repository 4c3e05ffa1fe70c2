// Reads the opset, names and attributes of ONNX nodes.
#pragma once

#include <onnx/onnx_pb.h>
#include <tandem/attributes.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "formats/onnx/tensor_proto.h"

namespace tandem {

using OpsetImports = google::protobuf::RepeatedPtrField<ONNX_NAMESPACE::OperatorSetIdProto>;
using AttributeProtos = std::map<std::string, const ONNX_NAMESPACE::AttributeProto*>;

// The version of ONNX's own operators. Throws unless Tandem knows it.
std::int64_t standard_opset(const OpsetImports& imports);

// With its domain in front, unless that is ONNX's own.
std::string qualified_name(const std::string& domain, const std::string& name);

// The innermost module in the list that PyTorch's newer exporter leaves on a node, or nothing.
std::string module_of(const ONNX_NAMESPACE::NodeProto& node);

bool has_subgraph(const ONNX_NAMESPACE::NodeProto& node);

// In a function's body, replaces each reference to an attribute of the call, or removes it if there is none.
void resolve_references(ONNX_NAMESPACE::NodeProto& node, const AttributeProtos& of_call,
                        const std::function<void(const ONNX_NAMESPACE::AttributeProto&)>& before_copy);

Attributes take_attributes(ONNX_NAMESPACE::NodeProto& node, TensorProtoReader& tensors);

}  // namespace tandem
