#include "formats/onnx/dequantizers.h"

#include <map>
#include <unordered_map>
#include <utility>

#include "base/text.h"

namespace tandem {

void copy_shared_dequantizers(GraphBuilder& model, UniqueNames& names) {
  struct Dequantizer {
    NodeSpec node;
    bool has_reader = false;
  };
  std::unordered_map<std::string, Dequantizer> by_output;
  for (const NodeSpec& node : model.nodes) {
    const Operator* op = node.own_operator ? nullptr : find_operator(node.op);
    if (op != nullptr && Node{.op = op}.dequantizes() && node.outputs.size() == 1)
      by_output.emplace(node.outputs[0], Dequantizer{node});
  }
  by_output.erase("");
  if (by_output.empty()) return;
  for (NodeSpec& reader : std::exchange(model.nodes, {})) {
    std::map<std::string, std::string> own;
    for (std::string& input : reader.inputs) {
      const auto shared = by_output.find(input);
      if (shared == by_output.end() || reader.op == "Shape") continue;
      const auto [name, is_new] = own.try_emplace(input, input);
      if (is_new && std::exchange(shared->second.has_reader, true)) {
        NodeSpec& copy = model.nodes.emplace_back(shared->second.node);
        copy.placed_with = copy.name;
        copy.name = copy.outputs[0] = name->second = names.take_like(copy.name);
      }
      input = name->second;
    }
    model.nodes.push_back(std::move(reader));
  }
}

}  // namespace tandem
