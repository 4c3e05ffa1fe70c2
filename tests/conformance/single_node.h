#pragma once

#include "base/text.h"
#include "tests/conformance/operator_cases.h"
#include "tests/support/harness.h"

namespace tandem::test {

// One pinned node, so that no other device can stand in. With `weights`, all inputs but the first are constants.
struct SingleNode {
  GraphBuilder file;
  std::vector<Tensor> inputs;

  SingleNode(const OperatorCase& given, DeviceId device, bool weights) {
    NodeSpec node{.name = "node", .op = given.op, .attrs = given.attrs, .pin = device};
    if (given.op == "Copy") node = copy_node("node", "", host_device, device);
    node.inputs.clear();
    const Operator& op = *find_operator(given.op);
    for (int index = 0; index < std::ssize(given.inputs); ++index) {
      const Tensor& tensor = given.inputs[index];
      const bool left_out = !tensor && index >= op.inputs.min;
      const std::string& name = node.inputs.emplace_back(left_out ? "" : concat("in", index));
      if (left_out) continue;
      if (!tensor) {
        file.constants.emplace_back(name + "/never", Tensor::of<bool>({}, {false}));
        file.nodes.push_back({name, "When", {name + "/never", name + "/never"}});
      } else if ((weights && index > 0) || std::ranges::count(op.shape_inputs, index) > 0) {
        file.constants.emplace_back(name, tensor);
      } else {
        file.inputs.push_back(float_input(name, tensor.shape()));
        file.inputs.back().dtype = tensor.dtype();
        inputs.push_back(tensor);
      }
    }
    do {
      node.outputs.push_back(concat("out", node.outputs.size()));
    } while (node.outputs.size() < given.outputs.size());
    file.outputs = node.outputs;
    file.nodes.push_back(node);
  }
};

}  // namespace tandem::test
