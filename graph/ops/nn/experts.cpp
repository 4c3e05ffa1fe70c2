#include "graph/ops/nn/experts.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "graph/ops/composer.h"

namespace tandem::ops {
namespace {

constexpr std::size_t router_input = 1;
constexpr std::size_t router_weights_input = 14;  // QMoE's last. Those after it serve weights that are minifloats.

bool has_codes(const Call& call) { return call.is("com.microsoft.QMoE"); }

Error unsupported_mixture(std::string cause, std::string mend) {
  return Error({.code = ErrorCode::unsupported, .cause = std::move(cause), .mend = std::move(mend)});
}

void check_expert_codes(const Call& call) {
  if (call.attrs.text("quant_type") != "int" || call.inputs.size() > router_weights_input + 1)
    throw unsupported_mixture("only integer weights are supported, with no global or activation scales",
                              "quantise with quant_type int");
  if (call.attrs.integer("weights_prepacked") > 0)
    throw unsupported_mixture("its weights are packed for ONNX Runtime's GPU kernels", "export the model for the CPU");
  const std::int64_t block = call.attrs.integer("block_size");
  if (block != 0 && (block < 16 || !std::has_single_bit(static_cast<std::uint64_t>(block))))
    throw Error({.cause = concat("block_size is ", block), .mend = "make it a power of two, from 16"});
}

// One of the products that every expert has: fc1, fc2 or fc3.
class ExpertLayer {
 public:
  ExpertLayer(const Call& call, std::size_t number)
      : call_(call),
        number_(number),
        weights_(has_codes(call) ? 3 * number - 1 : 2 * number),
        bias_(weights_ + (has_codes(call) ? 2 : 1)) {}

  bool is_given() const { return call_.has_input(weights_); }

  std::int64_t columns() const {
    if (!is_given())
      throw Error({.cause = concat("fc", number_, " has no weights"), .mend = concat("give input ", weights_)});
    require_rank(call_, weights_, 3, 3);
    return call_.inputs[weights_].shape()[1];
  }

  Operand apply(const Composer& make, const Operand& rows, const Operand& chosen, std::int64_t wanted_columns) const {
    require_within(concat("the number of fc", number_, "'s rows"), {columns()}, 1, largest_size);
    const Shape shape{call_.inputs[router_input].shape()[1], wanted_columns, rows.shape()[2]};
    Operands inputs{rows, chosen, call_.inputs[weights_]};
    Attributes attrs;
    if (has_codes(call_)) {
      check_codes(shape);
      inputs.push_back(call_.inputs[scales()]);
      if (call_.has_input(zeros())) inputs.push_back(call_.inputs[zeros()]);
      attrs = {{"bits", bits()},
               {"block_size", call_.attrs.integer("block_size")},
               {"accuracy_level", call_.attrs.integer("accuracy_level")}};
    } else {
      require_type_of_first(call_, weights_);
      require_shape(call_, weights_, shape);
    }
    require_type_of_first(call_, bias_);
    require_shape(call_, bias_, {shape[0], shape[1]});
    const Operand product = make("ExpertMatMul", inputs, attrs);
    return call_.has_input(bias_) ? make("Add", {product, make("Gather", {call_.inputs[bias_], chosen})}) : product;
  }

 private:
  std::size_t scales() const { return weights_ + 1; }
  std::size_t zeros() const { return 10 + number_; }

  std::int64_t bits() const {
    const std::string own = concat("fc", number_, "_expert_weight_bits");
    return call_.attrs.integer(call_.attrs.has(own) ? own : "expert_weight_bits");
  }

  // `shape` is [experts, columns, depth].
  void check_codes(Shape shape) const {
    if (bits() != 2 && bits() != 4 && bits() != 8)
      throw unsupported_mixture(concat("fc", number_, "'s weights have ", bits(), " bits"),
                                "quantise to 2, 4 or 8 bits");
    const std::int64_t per_byte = 8 / bits();
    const std::int64_t block = call_.attrs.integer("block_size");
    if (shape[2] % std::max(block, per_byte) != 0) {
      throw Error(
          {.cause = concat("fc", number_, " takes ", shape[2], " features, which are not whole blocks and bytes"),
           .mend = "correct the weights, block_size or expert_weight_bits"});
    }
    for (const std::size_t input : {weights_, zeros()}) {
      if (!call_.has_input(input) || call_.inputs[input].dtype() == DType::uint8) continue;
      throw Error(
          {.cause = concat("input ", input, " is ", call_.inputs[input].type), .mend = "pack its codes into uint8"});
    }
    require_shape(call_, weights_, {shape[0], shape[1], shape[2] / per_byte});
    if (!call_.has_input(scales()))
      throw Error({.cause = concat("fc", number_, " has no scales"), .mend = concat("give input ", scales())});
    require_type(call_, scales(), TypeConstraint::floating);
    shape = block > 0 ? Shape{shape[0], shape[1], shape[2] / block} : Shape{shape[0], shape[1]};
    require_shape(call_, scales(), shape);
    shape.back() = (shape.back() + per_byte - 1) / per_byte;
    require_shape(call_, zeros(), shape);
  }

  const Call& call_;
  std::size_t number_;
  std::size_t weights_;  // These two are indices of inputs.
  std::size_t bias_;
};

// What each chosen expert's result counts for, as [tokens, choices].
Operand expert_shares(const Call& call, const Composer& make, const Operand& chosen) {
  const Operand& logits = call.inputs[router_input];
  const auto of_chosen = [&](const Operand& x) { return make("GatherElements", {x, chosen}, {{"axis", 1}}); };
  const bool normalizes = call.attrs.flag("normalize_routing_weights");
  if (!call.has_input(router_weights_input))
    return normalizes ? make("Softmax", {of_chosen(logits)}) : of_chosen(make("Softmax", {logits}));
  require_type_of_first(call, router_weights_input);
  require_shape(call, router_weights_input, logits.shape());
  Operand shares = of_chosen(call.inputs[router_weights_input]);
  if (!normalizes) return shares;
  const Operand total = make("ReduceSum", {shares, make.list({1})});
  const auto number = [&](double value) { return make.scalar(value, total.dtype()); };
  return make("Div", {shares, make("Where", {make("Equal", {total, number(0)}), number(1), total})});
}

Operand swiglu(const Call& call, const Composer& make, Operand gate, Operand up) {
  const auto number = [&](float value) { return make.scalar(value, gate.dtype()); };
  const float limit = call.attrs.has("swiglu_limit") ? call.attrs.real("swiglu_limit") : INFINITY;
  const auto limited = [&](const Operand& x, const Operand& least) {
    return limit < INFINITY ? make("Clip", {x, least, number(limit)}) : x;
  };
  const auto swish = [&](const Operand& x) {
    return make("Swish", {x}, {{"alpha", call.attrs.real("activation_alpha")}});
  };
  up = limited(up, number(-limit));
  if (const float beta = call.attrs.real("activation_beta"); beta != 0) up = make("Add", {up, number(beta)});
  gate = call.attrs.flag("swiglu_limit_after_activation") ? limited(swish(gate), {}) : swish(limited(gate, {}));
  return make("Mul", {gate, up});
}

Operand expert_activation(const Composer& make, const std::string& name, const Operand& x) {
  if (name == "identity") return x;
  if (name == "silu") return make("Swish", {x});
  if (name == "gelu" || name == "geglu") return make("Gelu", {x}, {{"approximate", std::string("tanh")}});
  const Operand positive = make("Relu", {x});
  return name == "relu2" ? make("Mul", {positive, positive}) : positive;
}

// What fc2 takes: the activation of a gate, which is fc1 or half of it, times fc3 or the other half.
Operand expert_features(const Call& call, const Composer& make, const Operand& rows, const Operand& chosen) {
  require_choice(call, "activation_type", {"relu", "relu2", "gelu", "silu", "identity", "swiglu", "geglu"});
  const std::string& activation = call.attrs.text("activation_type");
  const std::int64_t fusion = call.attrs.integer("swiglu_fusion");
  require_within("swiglu_fusion", {fusion}, 0, 2);
  const ExpertLayer first(call, 1);
  const ExpertLayer third(call, 3);
  const bool needs_gate = activation.ends_with("glu");
  const bool is_fused = needs_gate && fusion > 0;
  const std::int64_t columns = first.columns();
  if (is_fused ? third.is_given() || columns % 2 != 0 : needs_gate && !third.is_given()) {
    throw Error({.cause = concat("its weights do not suit ", activation, " with swiglu_fusion ", fusion),
                 .mend = "give fc3 with swiglu_fusion 0; or put both into fc1, in turns with 1 or as halves with 2"});
  }
  Operand gate = first.apply(make, rows, chosen, columns);
  Operand up = third.is_given() ? third.apply(make, rows, chosen, columns) : Operand();
  if (is_fused) {
    up = fusion == 1 ? make.slice(gate, 2, 1, columns, 2) : make.slice(gate, 2, columns / 2, columns);
    gate = fusion == 1 ? make.slice(gate, 2, 0, columns, 2) : make.slice(gate, 2, 0, columns / 2);
  }
  if (activation == "swiglu") return swiglu(call, make, gate, up);
  gate = expert_activation(make, activation, gate);
  return up ? make("Mul", {gate, up}) : gate;
}

Replacement expand_mixture(const Call& call, Expansion& expansion) {
  if (call.attrs.flag("use_sparse_mixer"))
    throw unsupported_mixture("use_sparse_mixer is not supported",
                              "compute the experts' shares in the graph, and give them to QMoE as router_weights");
  if (has_codes(call)) check_expert_codes(call);
  require_type(call, 0, TypeConstraint::floating);
  require_rank(call, 0, 2, 3);
  const Shape& shape = call.inputs[0].shape();
  require_within("the last size of input 0", {shape.back()}, 1, largest_size);
  const std::int64_t tokens = call.inputs[0].type.count() / shape.back();
  require_type_of_first(call, router_input);
  require_rank(call, router_input, 2, 2);
  const std::int64_t experts = call.inputs[router_input].shape()[1];
  require_shape(call, router_input, {tokens, experts});
  const std::int64_t choices = call.attrs.integer("k");
  require_within("k", {choices}, 1, experts);

  const Composer make(expansion);
  const Operand chosen = make("ChooseExperts", {call.inputs[router_input]}, {{"k", choices}});
  const Operand shares = make.reshape(expert_shares(call, make, chosen), {tokens, choices, 1});
  const Operand features = expert_features(call, make, make.reshape(call.inputs[0], {tokens, 1, shape.back()}), chosen);
  Operand y = make("Mul", {ExpertLayer(call, 2).apply(make, features, chosen, shape.back()), shares});
  if (choices > 1) y = make("ReduceSum", {y, make.list({1})});
  return Operands{make.reshape(y, shape)};
}

Types infer_expert_choice(const Call& call) {
  return {{DType::int64, {call.inputs[0].shape()[0], call.attrs.integer("k")}}};
}

Types infer_expert_product(const Call& call) {
  Shape shape = call.inputs[expert::chosen].shape();
  shape.push_back(call.inputs[expert::weights].shape()[1]);
  return {{call.inputs[expert::rows].dtype(), shape}};
}

}  // namespace

double share_of_experts(const Call& call) {
  if (!call.is("ExpertMatMul")) return 1;
  return std::min(1.0, static_cast<double>(call.inputs[expert::chosen].type.count()) /
                           static_cast<double>(call.inputs[expert::weights].shape()[0]));
}

std::vector<Operator> expert_operators() {
  const std::vector<AttributeSpec> plain{integer("k", 1),
                                         integer("normalize_routing_weights", 0),
                                         integer("use_sparse_mixer", 0),
                                         text("activation_type", "relu"),
                                         real("activation_alpha", 1),
                                         real("activation_beta", 0),
                                         integer("swiglu_fusion", 0),
                                         optional("swiglu_limit", AttributeKind::real),
                                         integer("swiglu_limit_after_activation", 0)};
  std::vector<AttributeSpec> quantized = plain;
  quantized.insert(quantized.end(),
                   {integer("expert_weight_bits", 4), integer("block_size", 0), integer("accuracy_level", 0),
                    text("quant_type", "int"), integer("weights_prepacked", -1)});
  for (const int layer : {1, 2, 3})
    quantized.push_back(optional(concat("fc", layer, "_expert_weight_bits"), AttributeKind::integer));
  return {
      {.name = "com.microsoft.MoE",
       .inputs = {3, 8},
       .attributes = plain,
       .expand = expand_mixture,
       .has_parameters = true},
      {.name = "com.microsoft.QMoE",
       .inputs = {3, 21},
       .attributes = quantized,
       .expand = expand_mixture,
       .has_parameters = true},
      // The indices of the k highest of each row of a matrix, in TopK's order. Unlike TopK it runs on every device, and
      // suits only short rows.
      {.name = "ChooseExperts",
       .attributes = {required("k", AttributeKind::integer)},
       .infer = infer_expert_choice,
       .internal = true},
      {.name = "ExpertMatMul",
       .inputs = {3, 5},
       .attributes = {integer("bits", 0), integer("block_size", 0), integer("accuracy_level", 0)},
       .infer = infer_expert_product,
       .internal = true,
       .has_parameters = true},
  };
}

}  // namespace tandem::ops
