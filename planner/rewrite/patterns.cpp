#include "planner/rewrite/patterns.h"

#include <algorithm>
#include <array>
#include <cmath>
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

// Looks back from one node at the calls that feed it, and remembers those that it went through.
class Trail {
 public:
  explicit Trail(const Writers& writers) : writers_(&writers) {}

  const std::vector<ValueId>& passed() const { return passed_; }

  const Call* peek(const Operand& operand, std::string_view op) const {
    const Call* call = (*writers_)(operand.value);
    return call != nullptr && call->is(op) ? call : nullptr;
  }

  const Call* pass(const Operand& operand, std::string_view op) {
    const Call* call = peek(operand, op);
    if (call != nullptr) passed_.push_back(operand.value);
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
  const Writers* writers_;
  std::vector<ValueId> passed_;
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

// Goes back through Casts between a 16-bit type and float32, in which models take their softmax.
Operand uncast(Trail& trail, Operand operand, DType narrow) {
  for (int count = 0; count < 2 && is_16_bit_real(narrow); ++count) {
    const Call* cast = trail.peek(operand, "Cast");
    if (cast == nullptr || (cast->inputs[0].dtype() != narrow && cast->inputs[0].dtype() != DType::float32)) break;
    operand = trail.pass(operand, "Cast")->inputs[0];
  }
  return operand;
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

// What `turned` is with its last two axes swapped, if that is written with the batch and the heads as one axis.
// Merging those two may need a copy.
Operand before_merged_transposition(Trail& trail, const Operand& turned) {
  Trail further = trail;
  const Call* parting = further.pass(turned, "Reshape");
  const Call* turn = parting != nullptr ? further.pass(parting->inputs[0], "Transpose") : nullptr;
  const Call* merging = turn != nullptr ? further.pass(turn->inputs[0], "Reshape") : nullptr;
  if (merging == nullptr || !turn->attrs.has("perm") || turn->attrs.integers("perm") != Ints{0, 2, 1}) return {};
  const Shape& shape = turned.shape();
  if (merging->inputs[0].shape() != Shape{shape[0], shape[1], shape[3], shape[2]} ||
      turn->inputs[0].shape() != Shape{shape[0] * shape[1], shape[3], shape[2]})
    return {};
  trail = further;
  return merging->inputs[0];
}

// Shifted windows get a second mask, with the batch of windows cut into images. For one image: the scores before that,
// and the mask.
std::optional<std::pair<Operand, Operand>> pass_window_mask(Trail& trail, const Operand& masked, int side) {
  Trail further = trail;
  const Call* joining = further.pass(masked, "Reshape");
  const Call* masking = joining != nullptr ? further.pass(joining->inputs[0], "Add") : nullptr;
  const Call* cutting = masking != nullptr ? further.pass(masking->inputs[side], "Reshape") : nullptr;
  Shape one_image = masked.shape();
  one_image.insert(one_image.begin(), 1);
  if (cutting == nullptr || cutting->inputs[0].type != masked.type || cutting->outputs[0].shape() != one_image ||
      masking->outputs[0].shape() != one_image || masking->inputs[1 - side].rank() != std::ssize(one_image))
    return std::nullopt;
  trail = further;
  return std::pair(cutting->inputs[0], masking->inputs[1 - side]);
}

// softmax(scale * q k + mask) v, with the scale anywhere.
std::optional<Whole> match_attention(Trail& trail, const Operand& result, int side) {
  const Call* mix = trail.pass(result, "MatMul");
  if (mix == nullptr || mix->inputs[0].rank() != 4 || result.rank() != 4) return std::nullopt;
  const Operand shares = unguarded(trail, mix->inputs[0]);
  const Operand rows = before_softmax(trail, uncast(trail, shares, result.dtype()));
  const Operand masked = rows ? uncast(trail, rows, result.dtype()) : rows;
  if (!masked || masked.dtype() != result.dtype()) return std::nullopt;
  const auto windows = pass_window_mask(trail, masked, side);
  const Call* masking = trail.pass(windows ? windows->first : masked, "Add");
  if (windows && masking == nullptr) return std::nullopt;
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
  const Operand keys = before_merged_transposition(trail, inputs[1]);
  if (keys) inputs[1] = keys;
  return Whole{
      "DotProductAttention",
      inputs,
      {{"scale", static_cast<float>(scale)}, {"zero_nan_rows", std::int64_t{shares.value != mix->inputs[0].value}}},
      !keys,
      windows ? windows->second : Operand()};
}

// What `heads` is made of, if it has each head of that several times in a row.
Operand before_repeating(Trail& trail, const Operand& heads) {
  const Call* merge = trail.pass(heads, "Reshape");
  const Call* repeat = merge != nullptr ? trail.pass(merge->inputs[0], "Expand") : nullptr;
  if (repeat == nullptr || repeat->outputs[0].rank() != 5) return {};
  const Call* part = trail.pass(repeat->inputs[0], "Unsqueeze");
  if (part == nullptr) part = trail.pass(repeat->inputs[0], "Reshape");
  if (part == nullptr || part->inputs[0].rank() != 4) return {};
  const Shape& few = part->inputs[0].shape();
  const std::int64_t times = repeat->outputs[0].shape()[2];
  const bool fits = repeat->inputs[0].shape() == Shape{few[0], few[1], 1, few[2], few[3]} &&
                    heads.shape() == Shape{few[0], few[1] * times, few[2], few[3]};
  return fits ? part->inputs[0] : Operand();
}

// Attention in which each head of keys and values serves several heads of queries.
std::optional<Whole> match_grouped_attention(Trail& trail, const Operand& result, int side) {
  std::optional<Whole> whole = match_attention(trail, result, side);
  if (!whole) return std::nullopt;
  if (whole->has_transposed_keys) {
    const Call* turn = trail.pass(whole->inputs[1], "Transpose");
    if (turn == nullptr || !turn->attrs.has("perm") || turn->attrs.integers("perm") != Ints{0, 1, 3, 2})
      return std::nullopt;
    whole->inputs[1] = turn->inputs[0];
  }
  const Operand keys = whole->inputs[1] = before_repeating(trail, whole->inputs[1]);
  const Operand values = whole->inputs[2] = before_repeating(trail, whole->inputs[2]);
  whole->has_transposed_keys = false;
  return keys && values && keys.shape()[1] == values.shape()[1] ? whole : std::nullopt;
}

constexpr auto patterns =
    std::to_array<Pattern>({match_gelu, match_swish, match_normalization, match_grouped_attention, match_attention});

}  // namespace

int pattern_count() { return 2 * patterns.size(); }

std::optional<Whole> match_pattern(int pattern, const Operand& result, const Writers& writers) {
  Trail trail(writers);
  std::optional<Whole> whole = patterns.at(pattern / 2)(trail, result, pattern % 2);
  if (whole) whole->parts = trail.passed();
  return whole;
}

}  // namespace tandem
