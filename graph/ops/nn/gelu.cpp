// ONNX Runtime's spellings of GELU.

#include "graph/ops/composer.h"

namespace tandem::ops {
namespace {

// An optional bias for the last axis comes first.
Operator biased_gelu(std::string name, Arity inputs, const std::string& approximation) {
  const auto expand = [approximation](const Call& call, Expansion& expansion) -> Replacement {
    require_one_type(call, TypeConstraint::floating);
    Operand x = call.inputs[0];
    if (call.has_input(1)) {
      require_rank(call, 0, 1);
      require_shape(call, 1, {x.shape().back()});
      x = expansion.add("Add", call.inputs);
    }
    return Operands{expansion.add("Gelu", {x}, {{"approximate", approximation}})};
  };
  return {.name = std::move(name), .inputs = inputs, .expand = expand};
}

Replacement expand_quick_gelu(const Call& call, Expansion& expansion) {
  require_type(call, 0, TypeConstraint::floating);
  return Operands{expansion.add("Swish", call.inputs, call.attrs)};
}

}  // namespace

std::vector<Operator> gelu_operators() {
  return {biased_gelu("com.microsoft.Gelu", {1, 1}, "none"),
          biased_gelu("com.microsoft.BiasGelu", {2, 2}, "none"),
          biased_gelu("com.microsoft.FastGelu", {1, 2}, "tanh"),
          {.name = "com.microsoft.QuickGelu", .attributes = {real("alpha", 1.702F)}, .expand = expand_quick_gelu}};
}

}  // namespace tandem::ops
