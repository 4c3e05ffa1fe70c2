// The QLinear operators. Each dequantises its inputs, applies a plain operator and quantises the result, which is how a
// QDQ file spells it. planner/rewrite/quantized/ then finds both spellings.

#include "graph/ops/axes.h"
#include "graph/ops/quantized/linear.h"

namespace tandem::ops {
namespace {

// The codes at this input, with the scale and the zero point after them.
Operand reals_at(const Composer& make, const Call& call, std::size_t input, std::optional<int> axis = {}) {
  require_8_bits(call, input);
  if (!axis) require_one_element(call, input + 1);
  return dequantize(make, input_or_none(call, input), quantization_at(call, input + 1, axis.value_or(0)),
                    DType::float32);
}

// Quantises with the scale at this input. Without a zero point, the type is that of the input `like`.
Replacement codes_at(const Composer& make, const Call& call, std::size_t scale, const Operand& reals,
                     std::size_t like = 0) {
  require_one_element(call, scale);
  const DType to = call.inputs[call.has_input(scale + 1) ? scale + 1 : like].dtype();
  return Operands{quantize(make, reals, quantization_at(call, scale), to)};
}

// An int32 bias has the scale of the product.
Operand bias_at(const Composer& make, const Call& call, std::size_t input) {
  if (!call.has_input(input)) return {};
  if (call.inputs[input].dtype() != DType::int32) {
    throw Error({.cause = concat("the bias is ", call.inputs[input].type), .mend = "make it int32"});
  }
  const auto real = [&](std::size_t index) { return make.cast(call.inputs[index], DType::float32); };
  return make("Mul", {real(input), make("Mul", {real(1), real(4)})});
}

// Applies `op`, which takes its channels first, to an image that may have them last.
Operand on_image(const Composer& make, const Call& call, std::string_view op, Operands inputs) {
  Attributes attrs = call.attrs;
  attrs.erase("channels_last");
  if (!call.attrs.has("channels_last") || !call.attrs.flag("channels_last")) return make(op, std::move(inputs), attrs);
  require_rank(call, 0, 3);
  Ints to_first = axis_range(0, inputs[0].rank());
  Ints to_last = to_first;
  std::rotate(to_first.begin() + 1, to_first.end() - 1, to_first.end());
  std::rotate(to_last.begin() + 1, to_last.begin() + 2, to_last.end());
  inputs[0] = make.transpose(inputs[0], to_first);
  return make.transpose(make(op, std::move(inputs), attrs), to_last);
}

Replacement expand_convolution(const Call& call, Expansion& expansion) {
  const Composer make(expansion);
  // A file may give one zero point with a scale for each filter, or the reverse.
  Call even = call;
  for (const auto& [one, many] : {std::pair(4, 5), std::pair(5, 4)}) {
    if (call.inputs[one].type.count() != 1 || call.inputs[many].type.count() == 1) continue;
    even.inputs[one] = make("Expand", {call.inputs[one], make.list(call.inputs[many].shape())});
  }
  return codes_at(
      make, call, 6,
      on_image(make, call, "Conv", {reals_at(make, call, 0), reals_at(make, even, 3, 0), bias_at(make, call, 8)}));
}

Replacement expand_gemm(const Call& call, Expansion& expansion) {
  const Composer make(expansion);
  Attributes attrs = call.attrs;
  attrs.set("beta", call.attrs.real("alpha"));
  const Operand a = reals_at(make, call, 0);
  const Operand b = reals_at(make, call, 3, call.attrs.flag("transB") ? 0 : 1);
  const Operand product = make("Gemm", {a, b, bias_at(make, call, 6)}, attrs);
  return call.has_input(7) || call.has_input(8) ? codes_at(make, call, 7, product) : Operands{product};
}

Replacement expand_concat(const Call& call, Expansion& expansion) {
  const Composer make(expansion);
  if (call.inputs.size() % 3 != 2) {
    throw Error({.cause = concat("it has ", call.inputs.size(), " inputs"),
                 .mend = "give it a scale and a zero point, and then each tensor with its own two"});
  }
  Operands parts;
  for (std::size_t input = 2; input < call.inputs.size(); input += 3) parts.push_back(reals_at(make, call, input));
  return codes_at(make, call, 0, make("Concat", parts, call.attrs));
}

Replacement expand_where(const Call& call, Expansion& expansion) {
  const Composer make(expansion);
  return codes_at(make, call, 7, make("Where", {call.inputs[0], reals_at(make, call, 1), reals_at(make, call, 4)}), 1);
}

// Before opset 13, Softmax took its axis and all later ones together.
Replacement expand_softmax(const Call& call, Expansion& expansion) {
  const Composer make(expansion);
  const Operand x = reals_at(make, call, 0);
  const Attributes axis{{"axis", std::int64_t{axis_of(call)}}};
  if (call.attrs.integer("opset") >= 13) return codes_at(make, call, 3, make("Softmax", {x}, axis));
  return codes_at(make, call, 3, make.reshape(make("Softmax", {make("Flatten", {x}, axis)}), x.shape()));
}

Replacement expand_reduce_mean(const Call& call, Expansion& expansion) {
  const Composer make(expansion);
  const Operands inputs{reals_at(make, call, 0), make.list(call.attrs.integers("axes"))};
  return codes_at(make, call, 3, make("ReduceMean", inputs, {{"keepdims", call.attrs.integer("keepdims")}}));
}

// `op` on this many quantised tensors.
Operator quantized_form_of(const std::string& op, int tensors, std::vector<AttributeSpec> attributes = {}) {
  const auto expand = [op, tensors](const Call& call, Expansion& expansion) {
    const Composer make(expansion);
    Operands inputs;
    for (int input = 0; input < 3 * tensors; input += 3) inputs.push_back(reals_at(make, call, input));
    const Operand result = on_image(make, call, op, inputs);
    return codes_at(make, call, 3 * inputs.size(), result);
  };
  return {.name = "com.microsoft.QLinear" + op,
          .inputs = {2, 3 * tensors + 2},
          .attributes = std::move(attributes),
          .expand = expand};
}

std::vector<AttributeSpec> with_layout(std::vector<AttributeSpec> attributes) {
  attributes.push_back(integer("channels_last", 0));
  return attributes;
}

}  // namespace

std::vector<Operator> qlinear_operators() {
  const auto integers = [](const char* name) { return optional(name, AttributeKind::integers); };
  return {
      {.name = "QLinearConv", .inputs = {8, 9}, .attributes = convolution_attributes(), .expand = expand_convolution},
      {.name = "com.microsoft.QLinearConv",
       .inputs = {8, 9},
       .attributes = with_layout(convolution_attributes()),
       .expand = expand_convolution},
      {.name = "com.microsoft.QGemm",
       .inputs = {6, 9},
       .attributes = {real("alpha", 1), integer("transA", 0), integer("transB", 0)},
       .expand = expand_gemm},
      {.name = "com.microsoft.QLinearConcat",
       .inputs = {5, Arity::unbounded},
       .attributes = {required("axis", AttributeKind::integer)},
       .expand = expand_concat},
      {.name = "com.microsoft.QLinearWhere", .inputs = {9, 9}, .expand = expand_where},
      {.name = "com.microsoft.QLinearSoftmax",
       .inputs = {2, 5},
       .attributes = {integer("axis", -1), required("opset", AttributeKind::integer)},
       .expand = expand_softmax},
      {.name = "com.microsoft.QLinearReduceMean",
       .inputs = {2, 5},
       .attributes = {required("axes", AttributeKind::integers), required("keepdims", AttributeKind::integer)},
       .expand = expand_reduce_mean},
      quantized_form_of("Add", 2),
      quantized_form_of("Mul", 2),
      quantized_form_of("Sigmoid", 1),
      quantized_form_of("LeakyRelu", 1, {real("alpha", 0.01F)}),
      quantized_form_of("GlobalAveragePool", 1, with_layout({})),
      quantized_form_of("AveragePool", 1,
                        with_layout({required("kernel_shape", AttributeKind::integers), integer("ceil_mode", 0),
                                     integer("count_include_pad", 0), text("auto_pad", "NOTSET"), integers("pads"),
                                     integers("strides")})),
  };
}

}  // namespace tandem::ops
