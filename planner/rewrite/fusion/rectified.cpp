#include "planner/rewrite/fusion/rectified.h"

#include <algorithm>

#include "base/reals.h"

namespace tandem {
namespace {

bool is_zero(const Tensor& constant) {
  if (constant.count() != 1 || (constant.dtype() != DType::float32 && !is_16_bit_real(constant.dtype()))) return false;
  return convert_reals(constant, DType::float32).values<const float>()[0] == 0;
}

bool gives_rectified(const Call& call) {
  if (call.is("Clip")) return call.has_input(1) && is_zero(call.inputs[1].constant);
  if (call.is("Concat")) return std::ranges::all_of(call.inputs, &Operand::is_rectified);
  if (call.is("Mul")) return std::ranges::any_of(call.inputs, &Operand::is_rectified);
  return call.is("Relu") || ((call.op->view || call.is("Cast")) && call.inputs[0].is_rectified);
}

}  // namespace

void mark_rectified(TypedGraph& graph) {
  std::vector<bool> is_rectified(graph.values.size());
  for (TypedNode& node : graph.nodes) {
    Call& call = node.calls.front();
    for (Operand& input : call.inputs) input.is_rectified = input && is_rectified[input.value];
    for (const Operand& output : call.outputs) {
      if (output) is_rectified[output.value] = gives_rectified(call);
    }
  }
}

}  // namespace tandem
