#include "planner/rewrite/recognize.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>
#include <numbers>
#include <utility>

#include "base/reals.h"
#include "graph/ops/axes.h"

namespace tandem {
namespace {

// More than any exporter writes in a row. Without a bound, each node of a long chain of them would walk all of it.
constexpr int most_scalings = 4;

// A normalisation with no scale is given one of ones, which a shape in a file must not make large.
constexpr std::int64_t longest_unscaled_row = 1 << 16;

// Whether `value` is `wanted` as a constant or two of this type would round it.
bool is_near(double value, double wanted, DType dtype) {
  const double error = dtype == DType::float64   ? 1e-15
                       : dtype == DType::float32 ? 1e-6
                       : dtype == DType::float16 ? 1e-3
                                                 : 8e-3;
  return std::abs(value - wanted) <= error * std::abs(wanted);
}

std::optional<double> scalar_of(const Operand& operand) {
  if (operand.constant.count() != 1 || !is_floating(operand.dtype())) return std::nullopt;
  if (operand.dtype() == DType::float64) return operand.constant.values<const double>()[0];
  return convert_reals(operand.constant, DType::float32).values<const float>()[0];
}

// Looks back from one node at the calls that feed it on its own device, and remembers those that it went through.
class Trail {
 public:
  Trail(std::span<const TypedNode> nodes, std::span<const int> writers, DeviceId device)
      : nodes_(nodes), writers_(writers), device_(device) {}

  const std::vector<int>& passed() const { return passed_; }

  const Call* peek(const Operand& operand, std::string_view op) const {
    const int writer = writers_[operand.value];
    if (writer == no_node || nodes_[writer].device != device_) return nullptr;
    const Call& call = nodes_[writer].calls.front();
    return call.is(op) ? &call : nullptr;
  }

  const Call* pass(const Operand& operand, std::string_view op) {
    const Call* call = peek(operand, op);
    if (call != nullptr) passed_.push_back(writers_[operand.value]);
    return call;
  }

  // For `op`, which commutes, of something and a scalar: the two of them.
  std::optional<std::pair<Operand, double>> pass_scalar(const Operand& operand, std::string_view op) {
    const Call* call = peek(operand, op);
    for (std::size_t side = 0; call != nullptr && side < (op == "Div" || op == "Pow" ? 1 : 2); ++side) {
      const std::optional<double> scalar = scalar_of(call->inputs[1 - side]);
      if (!scalar || call->inputs[side].type != operand.type) continue;
      pass(operand, op);
      return std::pair(call->inputs[side], *scalar);
    }
    return std::nullopt;
  }

  // Goes back through products with scalars, and multiplies `factor` by them.
  Operand unscaled(Operand operand, double& factor) {
    for (int count = 0; count < most_scalings; ++count) {
      const auto times = pass_scalar(operand, "Mul");
      const auto step = times ? times : pass_scalar(operand, "Div");
      if (!step) break;
      factor = times ? factor * step->second : factor / step->second;
      operand = step->first;
    }
    return operand;
  }

 private:
  std::span<const TypedNode> nodes_;
  std::span<const int> writers_;
  DeviceId device_;
  std::vector<int> passed_;
};

struct Whole {
  std::string_view op;
  std::vector<Operand> inputs;
  Attributes attrs = {};
};

// Each pattern is tried with its commuting operands in both orders: `side` is 0 or 1.
using Pattern = std::optional<Whole> (*)(Trail&, const Operand& result, int side);

// x * (1 + erf(x / sqrt 2)) / 2, with the half anywhere.
std::optional<Whole> match_gelu(Trail& trail, const Operand& result, int side) {
  double outer = 1;
  double inner = 1;
  const Call* product = trail.pass(trail.unscaled(result, outer), "Mul");
  if (product == nullptr) return std::nullopt;
  const auto sum = trail.pass_scalar(trail.unscaled(product->inputs[side], outer), "Add");
  const Call* erf = sum && sum->second == 1 ? trail.pass(sum->first, "Erf") : nullptr;
  if (erf == nullptr) return std::nullopt;
  const Operand x = trail.unscaled(product->inputs[1 - side], outer);
  const bool same = trail.unscaled(erf->inputs[0], inner).value == x.value;
  return same && outer == 0.5 && is_near(inner, 1 / std::numbers::sqrt2, x.dtype()) ? std::optional(Whole{"Gelu", {x}})
                                                                                    : std::nullopt;
}

// x * sigmoid(x), and its hard form.
std::optional<Whole> match_swish(Trail& trail, const Operand& result, int side) {
  const Call* product = trail.pass(result, "Mul");
  if (product == nullptr) return std::nullopt;
  const Operand& x = product->inputs[1 - side];
  if (const Call* gate = trail.pass(product->inputs[side], "Sigmoid");
      gate != nullptr && gate->inputs[0].value == x.value) {
    return Whole{"Swish", {x}};
  }
  const Call* gate = trail.pass(product->inputs[side], "HardSigmoid");
  const bool hard = gate != nullptr && gate->inputs[0].value == x.value &&
                    is_near(gate->attrs.real("alpha"), 1.0 / 6, accumulation_type(x.dtype())) &&
                    gate->attrs.real("beta") == 0.5F;
  return hard ? std::optional(Whole{"HardSwish", {x}}) : std::nullopt;
}

// What is averaged, if `mean` is a mean over the last axis that keeps it.
Operand averaged(Trail& trail, const Operand& mean) {
  const Call* call = trail.pass(mean, "ReduceMean");
  const bool fits = call != nullptr && call->attrs.flag("keepdims") && reduced_axes(*call) == Ints{mean.rank() - 1};
  return fits ? call->inputs[0] : Operand();
}

// What is squared.
Operand root_of(Trail& trail, const Operand& square) {
  if (const auto power = trail.pass_scalar(square, "Pow")) return power->second == 2 ? power->first : Operand();
  const Call* product = trail.pass(square, "Mul");
  return product != nullptr && product->inputs[0].value == product->inputs[1].value ? product->inputs[0] : Operand();
}

// What `factor` is the inverse square root of.
Operand inverse_root_of(Trail& trail, const Operand& factor) {
  if (const auto power = trail.pass_scalar(factor, "Pow")) return power->second == -0.5 ? power->first : Operand();
  const Call* inverse = trail.pass(factor, "Reciprocal");
  if (inverse == nullptr) inverse = trail.pass(factor, "Div");
  if (inverse == nullptr || (inverse->is("Div") && scalar_of(inverse->inputs[0]) != 1.0)) return {};
  const Call* root = trail.pass(inverse->inputs.back(), "Sqrt");
  return root != nullptr ? root->inputs[0] : Operand();
}

// For x / sqrt(y), however it is spelled: x and y.
std::pair<Operand, Operand> split_over_root(Trail& trail, const Operand& result, int side) {
  if (const Call* quotient = trail.pass(result, "Div")) {
    const Call* root = trail.pass(quotient->inputs[1], "Sqrt");
    return {quotient->inputs[0], root != nullptr ? root->inputs[0] : Operand()};
  }
  const Call* product = trail.pass(result, "Mul");
  if (product == nullptr) return {};
  return {product->inputs[side], inverse_root_of(trail, product->inputs[1 - side])};
}

// x / sqrt(the mean of x squared + epsilon), which is a layer normalisation if x is something less its mean.
std::optional<Whole> match_bare_normalization(Trail& trail, const Operand& result, int side) {
  const auto [x, guarded] = split_over_root(trail, result, side);
  const auto sum = guarded ? trail.pass_scalar(guarded, "Add") : std::nullopt;
  const Operand square = sum ? averaged(trail, sum->first) : Operand();
  if (!square || root_of(trail, square).value != x.value || x.type != result.type) return std::nullopt;
  const auto epsilon = static_cast<float>(sum->second);
  if (epsilon != sum->second) return std::nullopt;

  Trail further = trail;
  const Call* centred = further.pass(x, "Sub");
  if (centred == nullptr || averaged(further, centred->inputs[1]).value != centred->inputs[0].value) {
    return Whole{"RMSNormalization", {x}, {{"epsilon", epsilon}}};
  }
  trail = further;
  return Whole{"LayerNormalization", {centred->inputs[0]}, {{"epsilon", epsilon}}};
}

// For `op`, which commutes, of something and one value for each element of a row: the two of them.
std::optional<std::pair<Operand, Operand>> pass_row(Trail& trail, const Operand& operand, std::string_view op) {
  const Call* call = trail.peek(operand, op);
  for (std::size_t side = 0; call != nullptr && side < 2; ++side) {
    const Operand& row = call->inputs[1 - side];
    if (row.shape() != Shape{operand.shape().back()} || call->inputs[side].type != operand.type) continue;
    trail.pass(operand, op);
    return std::pair(call->inputs[side], row);
  }
  return std::nullopt;
}

// A normalisation with its scale, and then its bias, as far as it has them.
std::optional<Whole> match_normalization(Trail& trail, const Operand& result, int side) {
  if (result.rank() == 0) return std::nullopt;
  const auto bias = pass_row(trail, result, "Add");
  const auto scale = pass_row(trail, bias ? bias->first : result, "Mul");
  if (!scale && (bias || result.shape().back() > longest_unscaled_row)) return std::nullopt;
  std::optional<Whole> whole = match_bare_normalization(trail, scale ? scale->first : result, side);
  if (!whole || (bias && whole->op == "RMSNormalization")) return std::nullopt;
  if (scale) whole->inputs.push_back(scale->second);
  if (bias) whole->inputs.push_back(bias->second);
  return whole;
}

// Where(IsNaN(p), 0, p) is how PyTorch exports attention for queries whose keys are all masked. Gives p.
Operand unguarded(Trail& trail, const Operand& shares) {
  const Call* choice = trail.peek(shares, "Where");
  const Call* test = choice != nullptr ? trail.pass(choice->inputs[0], "IsNaN") : nullptr;
  if (test == nullptr || scalar_of(choice->inputs[1]) != 0.0 || test->inputs[0].value != choice->inputs[2].value)
    return shares;
  return trail.pass(shares, "Where")->inputs[2];
}

// What `shares` is the softmax of, along its last axis. Before opset 13, that is written as one over a matrix.
Operand before_softmax(Trail& trail, const Operand& shares) {
  const Call* reshape = trail.pass(shares, "Reshape");
  const Call* softmax = trail.pass(reshape != nullptr ? reshape->inputs[0] : shares, "Softmax");
  if (softmax == nullptr) return {};
  const Operand& rows = softmax->inputs[0];
  if (axis_of(*softmax) != rows.rank() - 1 || rows.shape().back() != shares.shape().back()) return {};
  const Call* flatten = trail.pass(rows, "Flatten");
  const Operand& scores = flatten != nullptr ? flatten->inputs[0] : rows;
  return scores.type == shares.type ? scores : Operand();
}

// softmax(scale * q k + mask) v, with the scale anywhere. The keys are left as they are multiplied: transposed.
std::optional<Whole> match_attention(Trail& trail, const Operand& result, int side) {
  const Call* mix = trail.pass(result, "MatMul");
  if (mix == nullptr || mix->inputs[0].rank() != 4 || result.rank() != 4) return std::nullopt;
  const Operand shares = unguarded(trail, mix->inputs[0]);
  const Operand masked = before_softmax(trail, shares);
  if (!masked) return std::nullopt;
  const Call* masking = trail.pass(masked, "Add");
  double scale = 1;
  const Operand scores = trail.unscaled(masking != nullptr ? masking->inputs[side] : masked, scale);
  const Call* product = trail.pass(scores, "MatMul");
  if (product == nullptr || scores.type != masked.type) return std::nullopt;

  std::vector inputs{trail.unscaled(product->inputs[0], scale), trail.unscaled(product->inputs[1], scale),
                     mix->inputs[1]};
  const auto has_all_heads = [&](const Operand& input) {
    return input.rank() == 4 && std::equal(input.shape().begin(), input.shape().begin() + 2, result.shape().begin());
  };
  if (!std::ranges::all_of(inputs, has_all_heads) || inputs[1].constant || !std::isnormal(static_cast<float>(scale)))
    return std::nullopt;
  if (masking != nullptr) inputs.push_back(masking->inputs[1 - side]);
  return Whole{
      "DotProductAttention",
      inputs,
      {{"scale", static_cast<float>(scale)}, {"zero_nan_rows", std::int64_t{shares.value != mix->inputs[0].value}}}};
}

class Recognizer {
 public:
  Recognizer(TypedGraph& graph, const Targets& targets)
      : graph_(graph), targets_(targets), nodes_(graph.nodes), writers_(graph.values.size(), no_node) {}

  void run() {
    for (int index = 0; index < static_cast<int>(nodes_.size()); ++index) {
      const std::vector<Operand>& outputs = nodes_[index].calls.front().outputs;
      for (const Operand& output : outputs) {
        if (output) writers_[output.value] = index;
      }
      if (outputs.size() == 1 && is_floating(outputs[0].dtype())) recognize(index);
    }
    if (replacements_.empty()) return;
    std::vector<TypedNode> parts = std::exchange(graph_.nodes, {});
    for (int index = 0; index < std::ssize(parts); ++index) {
      if (const auto found = replacements_.find(index); found != replacements_.end()) {
        std::ranges::move(found->second, std::back_inserter(graph_.nodes));
      } else {
        graph_.nodes.push_back(std::move(parts[index]));
      }
    }
    remove_unused_nodes(graph_);
  }

 private:
  void recognize(int index) {
    const Operand& result = nodes_[index].calls.front().outputs[0];
    for (const Pattern pattern : {match_gelu, match_swish, match_normalization, match_attention}) {
      for (const int side : {0, 1}) {
        Trail trail(nodes_, writers_, nodes_[index].device);
        std::optional<Whole> whole = pattern(trail, result, side);
        if (whole && add_whole(std::move(*whole), index, trail.passed())) return;
      }
    }
  }

  // The parts stay in the graph, and are dropped if nothing else reads them.
  bool add_whole(Whole whole, int index, const std::vector<int>& parts) {
    const TypedNode& last = nodes_[index];
    std::optional<Call> transposition;
    if (whole.op == "DotProductAttention") {
      transposition = transpose(whole.inputs[1]);
      whole.inputs[1] = transposition->outputs[0];
    }
    if (whole.op.ends_with("Normalization") && whole.inputs.size() == 1)
      whole.inputs.push_back(ones_for(whole.inputs[0]));
    const Operator* op = find_operator(whole.op);
    Call call{op, complete_attributes(*op, whole.attrs), std::move(whole.inputs), last.calls.front().outputs};
    if (op->infer(call).front() != call.outputs[0].type) return false;
    if (op->decompose && !targets_(last.device).keeps_whole(call)) {
      graph_.fallbacks.add(targets_(last.device).note_on_parts(call), last.origins.front());
      return false;
    }
    std::vector<TypedNode>& added = replacements_[index];
    if (transposition) added.push_back({{std::move(*transposition)}, last.origins, last.device});
    added.push_back({{std::move(call)}, last.origins, last.device});
    for (const int part : parts) added.back().absorbed.push_back(nodes_[part].origins.front());
    return true;
  }

  // The scale of a normalisation that has none.
  Operand ones_for(const Operand& rows) {
    const TensorType type{rows.dtype(), {rows.shape().back()}};
    Operand& ones = ones_[{type.dtype, type.count()}];
    if (ones) return ones;
    const Tensor values = type.dtype == DType::float64
                              ? Tensor::of(type.shape, std::vector<double>(type.count(), 1))
                              : convert_reals(Tensor::of(type.shape, std::vector<float>(type.count(), 1)), type.dtype);
    ones = {.value = static_cast<ValueId>(graph_.values.size()), .type = type, .constant = values};
    graph_.values.push_back({.name = graph_.values[rows.value].name, .operand = ones});
    return ones;
  }

  Call transpose(const Operand& matrices) {
    const Operator* op = find_operator("Transpose");
    Call call{op,
              complete_attributes(*op, {{"perm", Ints{0, 1, 3, 2}}}),
              {matrices},
              {{.value = static_cast<ValueId>(graph_.values.size())}}};
    call.outputs[0].type = op->infer(call).front();
    graph_.values.push_back({.name = graph_.values[matrices.value].name, .operand = call.outputs[0]});
    return call;
  }

  TypedGraph& graph_;
  const Targets& targets_;
  const std::vector<TypedNode>& nodes_;
  std::vector<int> writers_;
  std::map<std::pair<DType, std::int64_t>, Operand> ones_;
  std::map<int, std::vector<TypedNode>> replacements_;  // By the node that is a pattern's last.
};

}  // namespace

void recognize_operators(TypedGraph& graph, const Targets& targets) { Recognizer(graph, targets).run(); }

}  // namespace tandem
