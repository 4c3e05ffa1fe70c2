// The shape of each operator's outputs. A rule may assume that the run succeeds, and nothing else: a free size may be
// 0, 1 or larger than any bound.

#include <algorithm>
#include <cmath>
#include <map>

#include "graph/ops/axes.h"
#include "graph/ops/math/equation.h"
#include "graph/ops/nn/resize.h"
#include "graph/ops/nn/window.h"
#include "graph/ops/rules.h"
#include "planner/symbolic/value_info.h"

namespace tandem::symbolic {
namespace {

Sizes joined(Sizes a, const Sizes& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Sizes part_of(const Sizes& sizes, std::int64_t first, std::int64_t last) {
  if (first < 0 || first > last || last > std::ssize(sizes)) throw Unproved();
  return {sizes.begin() + first, sizes.begin() + last};
}

Sizes rest_of(const Sizes& sizes, std::int64_t first) { return part_of(sizes, first, std::ssize(sizes)); }

Sizes unknown_sizes(std::int64_t rank) {
  if (rank < 0) throw Unproved();
  return Sizes(rank);
}

Size broadcast(const Size& a, const Size& b) {
  if (a.equals(1)) return b;
  if (b.equals(1) || a.equals(b) || a.fixed()) return a;
  return b.fixed() ? b : Size();
}

Sizes broadcast(const Sizes& a, const Sizes& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Sizes result = a;
  const auto last_ones = result.end() - std::ssize(b);
  std::transform(b.begin(), b.end(), last_ones, last_ones, [](auto& x, auto& y) { return broadcast(x, y); });
  return result;
}

Sizes as_first_input(const InferenceContext& context) { return context.shape(0); }

Sizes broadcast_inputs(const InferenceContext& context) {
  Sizes result;
  for (std::size_t input = 0; input < context.inputs.size(); ++input) result = broadcast(result, context.shape(input));
  return result;
}

// The size that makes `others` hold as many elements as `whole`. None of them may be 0.
Size missing_size(Sizes whole, const Sizes& others) {
  Size divisor = 1;
  for (const Size& size : others) {
    const auto same = std::ranges::find_if(whole, [&](const Size& it) { return it.equals(size); });
    if (same != whole.end()) {
      whole.erase(same);
    } else {
      divisor = divisor * size;
    }
  }
  return product(whole) / divisor;
}

// A free entry of the shape may turn out to be -1, or 0, which copies the input's size.
Size reshaped_size(const InferenceContext& context, std::size_t axis) {
  const Size& wanted = context.elements(1)[axis];
  const std::optional<Sizes>& input = context.info(0).shape;
  Size copied = input && axis < input->size() ? (*input)[axis] : Size();
  if (wanted.equals(copied)) return wanted;
  if (!wanted.is_at_least(0)) return {};
  if (wanted.is_at_least(1) || context.attrs().flag("allowzero") || (input && axis >= input->size())) return wanted;
  if (wanted.equals(0)) return copied;
  return copied.is_zero_with(wanted) ? wanted : Size();
}

Sizes reshape(const InferenceContext& context) {
  const Sizes& wanted = context.elements(1);
  Sizes result;
  for (std::size_t axis = 0; axis < wanted.size(); ++axis) result.push_back(reshaped_size(context, axis));
  const auto open = std::ranges::find_if_not(result, &Size::is_known) - result.begin();
  if (open == std::ssize(result) || !context.info(0).shape) return result;
  const Sizes others = joined(part_of(result, 0, open), rest_of(result, open + 1));
  if (wanted[open].equals(-1) || product(others).is_at_least(1)) result[open] = missing_size(context.shape(0), others);
  return result;
}

Sizes flatten(const InferenceContext& context) {
  if (!context.info(0).shape) return Sizes(2);
  const int axis = context.attrs().integer("axis") == context.rank(0) ? context.rank(0) : context.axis();
  return {product(part_of(context.shape(0), 0, axis)), product(rest_of(context.shape(0), axis))};
}

// Input 0 with a size of 1 on these axes, or without them.
Sizes collapsed(const InferenceContext& context, const Ints& axes, bool keeps_axes) {
  Sizes result;
  for (int axis = 0; axis < context.rank(0); ++axis) {
    const bool named = std::ranges::count(axes, axis) > 0;
    if (!named || keeps_axes) result.push_back(named ? 1 : context.shape(0)[axis]);
  }
  return result;
}

bool lists_axes(const InferenceContext& context) { return context.has(1) && !context.elements(1).empty(); }

// The same for the axes that input 1 lists.
Sizes collapsed(const InferenceContext& context, bool keeps_axes) {
  if (const std::optional<Ints> axes = context.axes(1, context.rank(0))) return collapsed(context, *axes, keeps_axes);
  return unknown_sizes(context.rank(0) - (keeps_axes ? 0 : std::ssize(context.elements(1))));
}

Sizes squeeze(const InferenceContext& context) {
  if (lists_axes(context)) return collapsed(context, false);
  Sizes result = context.shape(0);
  std::erase_if(result, [](const Size& size) { return !size.is_at_least(2) && proved(size.fixed()) == 1; });
  return result;
}

Sizes unsqueeze(const InferenceContext& context) {
  const int rank = context.rank(0) + static_cast<int>(context.elements(1).size());
  std::optional<Ints> axes = context.axes(1, rank);
  if (!axes) return Sizes(rank);
  std::ranges::sort(*axes);
  Sizes result = context.shape(0);
  for (const std::int64_t axis : *axes) result.insert(result.begin() + axis, 1);
  return result;
}

Sizes reduce(const InferenceContext& context) {
  const bool keeps_axes = context.attrs().flag("keepdims");
  if (lists_axes(context)) return collapsed(context, keeps_axes);
  if (context.attrs().flag("noop_with_empty_axes")) return context.shape(0);
  return keeps_axes ? Sizes(context.rank(0), 1) : Sizes();
}

Sizes arg_extremum(const InferenceContext& context) {
  return collapsed(context, {context.axis()}, context.attrs().flag("keepdims"));
}
Sizes global_pool(const InferenceContext& context) {
  return collapsed(context, axis_range(2, std::max(context.rank(0), 2)), true);
}

Sizes layer_normalization(const InferenceContext& context) {
  if (context.output > 0) return collapsed(context, axis_range(context.axis(), context.rank(0)), true);
  Sizes result = context.shape(0);
  const Sizes scaled = broadcast(result, context.info(1).shape.value_or(Sizes()));
  for (std::size_t axis = 0; axis < result.size(); ++axis) {
    if (scaled[axis].fixed()) result[axis] = scaled[axis];
  }
  return result;
}

// Outputs 1 and 2 are statistics of the last axis.
Sizes skip_normalization(const InferenceContext& context) {
  if (context.output == 1 || context.output == 2) return collapsed(context, {context.rank(0) - 1}, true);
  return context.shape(0);
}

Sizes transpose(const InferenceContext& context) {
  if (!context.attrs().has("perm")) return {context.shape(0).rbegin(), context.shape(0).rend()};
  const Ints& order = context.attrs().integers("perm");
  const Sizes input = context.shape_of_rank(0, order.size());
  Sizes result;
  for (const std::int64_t axis : normalize_axes(order, static_cast<int>(order.size()))) result.push_back(input[axis]);
  return result;
}

Size sliced_size(const Size& size, const Size& start, Size end, const Size& step) {
  if (const std::optional<Ints> fixed = fixed_sizes({size, start, end, step})) {
    const auto list = [](std::int64_t number) {
      return Operand{0, {DType::int64, {1}}, Tensor::of({1}, Ints{number})};
    };
    const Operand data{0, {.shape = {(*fixed)[0]}}};
    const Call call{find_operator("Slice"), {}, {data, list((*fixed)[1]), list((*fixed)[2]), {}, list((*fixed)[3])}};
    return call.op->infer(call)[0].shape[0];
  }
  if (end.is_at_least(ops::largest_size)) end = size;
  if (!step.equals(1)) return {};
  if (start.equals(0) && end.equals(size)) return size;
  return start.is_at_least(0) && end.is_at_least(start) && size.is_at_least(end) ? end - start : Size();
}

Sizes slice(const InferenceContext& context) {
  Sizes result = context.shape(0);
  const Sizes& starts = context.elements(1);
  const std::optional<Ints> axes =
      context.has(3) ? context.axes(3, context.rank(0)) : axis_range(0, static_cast<int>(starts.size()));
  if (!axes) return Sizes(result.size());
  for (std::size_t i = 0; i < axes->size(); ++i) {
    Size& size = result.at((*axes)[i]);
    size = sliced_size(size, starts.at(i), context.elements(2).at(i), context.has(4) ? context.elements(4).at(i) : 1);
  }
  return result;
}

Sizes split(const InferenceContext& context) {
  Sizes result = context.shape(0);
  Size& size = result[context.axis()];
  const std::int64_t parts = std::ssize(context.node.outputs);
  if (context.has(1)) {
    size = context.info(1).elements ? context.elements(1).at(context.output) : Size();
  } else {
    const Size each = size.fixed() ? *size.fixed() / parts + (*size.fixed() % parts > 0 ? 1 : 0) : size / parts;
    size = context.output + 1 < context.node.outputs.size() ? each : size - each * (parts - 1);
  }
  return result;
}

Sizes concatenate(const InferenceContext& context) {
  Sizes result = context.shape(0);
  const std::size_t along = context.axis();
  for (std::size_t input = 1; input < context.inputs.size(); ++input) {
    const Sizes next = context.shape_of_rank(input, result.size());
    for (std::size_t axis = 0; axis < result.size(); ++axis) {
      if (axis == along) {
        result[axis] = result[axis] + next[axis];
      } else if (next[axis].fixed()) {
        result[axis] = next[axis];
      }
    }
  }
  return result;
}

Sizes pad(const InferenceContext& context) {
  Sizes result = context.shape(0);
  const std::optional<Ints> axes = context.has(3) ? context.axes(3, context.rank(0)) : axis_range(0, context.rank(0));
  if (!axes || !context.info(1).elements) return Sizes(result.size());
  for (std::size_t i = 0; i < axes->size(); ++i) {
    Size& size = result[(*axes)[i]];
    size = size + context.elements(1).at(i) + context.elements(1).at(axes->size() + i);
  }
  return result;
}

Sizes tile(const InferenceContext& context) {
  Sizes result = context.shape(0);
  const Sizes repeats = context.info(1).elements.value_or(Sizes(result.size()));
  for (std::size_t axis = 0; axis < result.size(); ++axis) result[axis] = result[axis] * repeats.at(axis);
  return result;
}

Sizes move_blocks(const InferenceContext& context) {
  const Sizes x = context.shape_of_rank(0, 4);
  const Size block = context.attrs().integer("blocksize");
  if (context.is("DepthToSpace")) return {x[0], x[1] / (block * block), x[2] * block, x[3] * block};
  return {x[0], x[1] * block * block, x[2] / block, x[3] / block};
}

Sizes gather(const InferenceContext& context) {
  return joined(joined(part_of(context.shape(0), 0, context.axis()), context.shape(1)),
                rest_of(context.shape(0), context.axis() + 1));
}

Sizes gather_nd(const InferenceContext& context) {
  const Size taken = context.shape(1).at(context.rank(1) - 1) + context.attrs().integer("batch_dims");
  return joined(part_of(context.shape(1), 0, context.rank(1) - 1), rest_of(context.shape(0), proved(taken.fixed())));
}

Sizes top_k(const InferenceContext& context) {
  Sizes result = context.shape(0);
  result[context.axis()] = context.info(1).elements ? context.elements(1).at(0) : Size();
  return result;
}

Sizes range(const InferenceContext& context) {
  const auto number = [&](std::size_t input) { return context.info(input).elements.value_or(Sizes(1)).at(0); };
  const Size length = number(1) - number(0);
  return {length.is_at_least(0) ? length / number(2).fixed().value_or(0) : Size()};
}

Sizes shape_list(const InferenceContext& context) {
  if (!context.info(0).shape) return Sizes(1);
  const Size end = context.attrs().has("end") ? context.attrs().integer("end") : context.rank(0);
  return {sliced_size(context.rank(0), context.attrs().integer("start"), end, 1)};
}

Sizes gemm(const InferenceContext& context) {
  return {context.shape_of_rank(0, 2)[context.attrs().flag("transA") ? 1 : 0],
          context.shape_of_rank(1, 2)[context.attrs().flag("transB") ? 0 : 1]};
}

Sizes matmul(const InferenceContext& context) {
  const auto batch = [&](std::size_t input) {
    return part_of(context.shape(input), 0, std::max(context.rank(input) - 2, 0));
  };
  Sizes result = broadcast(batch(0), batch(1));
  if (context.rank(0) > 1) result.push_back(context.shape(0)[context.rank(0) - 2]);
  if (context.rank(1) > 1) result.push_back(context.shape(1).back());
  return result;
}

Sizes einsum(const InferenceContext& context) {
  Call call{context.node.op, context.attrs()};
  for (std::size_t input = 0; input < context.inputs.size(); ++input) {
    call.inputs.push_back({0, {.shape = Shape(context.rank(input), 1)}});
  }
  const ops::Equation equation = ops::equation_of(call);
  std::map<int, Size> sizes;
  for (std::size_t input = 0; input < context.inputs.size(); ++input) {
    for (int axis = 0; axis < context.rank(input); ++axis) {
      Size& size = sizes.try_emplace(equation.inputs[input][axis], 1).first->second;
      size = broadcast(size, context.shape(input)[axis]);
    }
  }
  Sizes result;
  for (const int label : equation.output) result.push_back(sizes[label]);
  return result;
}

// Each spatial axis slides by itself, so a free size can be stood in for. Its output is then linear in it, unless the
// window skips elements of the input.
Sizes slid_sizes(const InferenceContext& context, const Sizes& input, const Shape& kernel) {
  constexpr std::int64_t stand_in = 1 << 30;
  Shape shape;
  for (const Size& size : input) shape.push_back(size.fixed().value_or(stand_in));
  Call call{context.node.op, context.attrs(), {{0, {.shape = shape}}}};
  if (context.has(1)) call.inputs.push_back({0, {.shape = kernel}});
  const Window window = window_of(call);
  Sizes result;
  for (std::size_t axis = 0; axis < window.output.size(); ++axis) {
    const Size excess = input[axis + 2] - shape[axis + 2];
    Size growth = excess.equals(0) || window.strides[axis] == 1 ? excess : Size();
    if (context.is("ConvTranspose")) growth = context.attrs().has("output_shape") ? 0 : excess * window.strides[axis];
    result.push_back(growth + window.output[axis]);
  }
  return result;
}

Sizes pool(const InferenceContext& context) {
  const Sizes input = context.shape_of_rank(0, context.attrs().integers("kernel_shape").size() + 2);
  return joined(part_of(input, 0, 2), slid_sizes(context, input, {}));
}

Sizes convolution(const InferenceContext& context) {
  const Sizes input = context.shape_of_rank(0, context.rank(context.info(1).shape ? 1 : 0));
  const Sizes weights = context.shape_of_rank(1, input.size());
  const Size channels = !context.is("ConvTranspose") ? weights.at(0) : weights.at(1) * context.attrs().integer("group");
  const std::optional<Ints> kernel = fixed_sizes(joined({1, 1}, rest_of(weights, 2)));
  return joined({input[0], channels}, kernel ? slid_sizes(context, input, *kernel) : Sizes(input.size() - 2));
}

Size scaled_size(const Size& size, double scale) {
  if (const std::optional<std::int64_t> from = size.fixed()) return ops::resized_length(*from, scale);
  return scale == std::floor(scale) ? size * ops::resized_length(1, scale) : Size();
}

Sizes resize(const InferenceContext& context) {
  Sizes result = context.shape(0);
  const Ints axes = normalize_axes(
      context.attrs().has("axes") ? context.attrs().integers("axes") : axis_range(0, context.rank(0)), context.rank(0));
  const bool has_sizes = context.has(3) && context.info(3).elements && !context.elements(3).empty() &&
                         context.attrs().text("keep_aspect_ratio_policy") == "stretch";
  const bool has_scales =
      context.has(2) && context.info(2).constant.count() == std::ssize(axes) && is_floating(context.dtype(2));
  const std::vector<double> scales = has_scales ? ops::doubles_of(context.info(2).constant) : std::vector<double>();
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Size& size = result[axes[i]];
    size = has_sizes ? context.elements(3).at(i) : has_scales ? scaled_size(size, scales.at(i)) : Size();
  }
  return result;
}

Sizes attention(const InferenceContext& context) {
  // As [batch, heads, sequence, depth].
  const auto heads_of = [&](std::size_t input) {
    if (context.rank(0) != 3) return context.shape_of_rank(input, 4);
    const Sizes x = context.shape_of_rank(input, 3);
    const Size heads = context.attrs().integer(input == 0 ? "q_num_heads" : "kv_num_heads");
    return Sizes{x[0], heads, x[1], x[2] / heads};
  };
  const auto after_past = [&](std::size_t input) {
    Sizes x = heads_of(input);
    if (context.has(input + 3)) x[2] = context.shape_of_rank(input + 3, 4)[2] + x[2];
    return x;
  };
  if (context.output == 1 || context.output == 2) return after_past(context.output);
  const Sizes q = heads_of(0);
  if (context.output == 3) return {q[0], q[1], q[2], after_past(1)[2]};
  return context.rank(0) == 3 ? Sizes{q[0], q[2], q[1] * heads_of(2)[3]} : Sizes{q[0], q[1], q[2], heads_of(2)[3]};
}

Sizes multi_head_attention(const InferenceContext& context) {
  // The keys or the values as [batch, heads, sequence, depth], from the last input that may hold them.
  const auto heads_of = [&](std::size_t input) {
    while (input > 0 && !context.has(input)) --input;
    const Sizes& x = context.shape(input);
    const Size heads = context.attrs().integer("num_heads");
    if (x.size() == 4) return x;
    return Sizes{x.at(0), heads, x.at(1), x.size() == 3 ? x[2] / heads : x.at(4)};
  };
  if (context.output == 3) throw Unproved();
  if (context.output == 0) return {context.shape(0).at(0), context.shape(0).at(1), heads_of(2)[1] * heads_of(2)[3]};
  Sizes present = heads_of(context.output);
  if (context.has(context.output + 5)) present[2] = context.shape_of_rank(context.output + 5, 4)[2] + present[2];
  return present;
}

Sizes group_query_attention(const InferenceContext& context) {
  const Sizes x = context.shape_of_rank(0, 3);
  const std::int64_t heads = context.attrs().integer("num_heads");
  const std::int64_t key_heads = context.attrs().integer("kv_num_heads");
  const Size depth = x[2] / (context.has(1) ? Size(heads) : Size(key_heads) * 2 + heads);
  if (context.output == 0) return {x[0], x[1], depth * heads};
  const bool has_total = context.has(6) && context.info(6).elements && context.elements(6).size() == 1;
  const std::optional<std::int64_t> total = has_total ? context.elements(6)[0].fixed() : std::nullopt;
  const std::optional<std::int64_t> past = context.has(3) ? context.shape_of_rank(3, 4)[2].fixed() : 0;
  return {x[0], key_heads, total && past ? Size(std::max(*total, *past)) : Size(), depth};
}

// Bytes hold several codes along the last axis.
Sizes gather_blocks(const InferenceContext& context) {
  Sizes table = context.shape(0);
  const int axis = normalize_axis(context.attrs().integer("gather_axis"), context.rank(0));
  if (context.dtype(0) == DType::uint8) table.back() = table.back() * 8 / context.attrs().integer("bits");
  return joined(joined(part_of(table, 0, axis), context.shape(1)), rest_of(table, axis + 1));
}

using Rule = Sizes (*)(const InferenceContext&);

// `rule` for the two tensors of a QLinear operator, the second of which follows the first's scale and zero point.
template <Rule rule>
Sizes without_scales(const InferenceContext& context) {
  if (context.attrs().has("channels_last") && context.attrs().flag("channels_last")) throw Unproved();
  return rule({context.node, {context.inputs.at(0), context.inputs.at(3)}});
}

Sizes product_with_blocks(const InferenceContext& context) {
  const bool is_transposed = !context.attrs().has("transB") || context.attrs().flag("transB");
  return joined(part_of(context.shape(0), 0, std::max(context.rank(0) - 1, 0)),
                {context.attrs().integer(is_transposed ? "N" : "K")});
}

std::map<std::string_view, Rule> shape_rules() {
  std::map<std::string_view, Rule> rules{
      {"ArgMax", arg_extremum},
      {"ArgMin", arg_extremum},
      {"Attention", attention},
      {"AveragePool", pool},
      {"Concat", concatenate},
      {"ConstantOfShape", [](const InferenceContext& context) { return context.elements(0); }},
      {"Conv", convolution},
      {"ConvInteger", convolution},
      {"ConvTranspose", convolution},
      {"DynamicQuantizeLinear",
       [](const InferenceContext& context) { return context.output == 0 ? context.shape(0) : Sizes(); }},
      {"DepthToSpace", move_blocks},
      {"Einsum", einsum},
      {"Expand", [](const InferenceContext& context) { return broadcast(context.shape(0), context.elements(1)); }},
      {"Flatten", flatten},
      {"Gather", gather},
      {"GatherElements", [](const InferenceContext& context) { return context.shape(1); }},
      {"GatherND", gather_nd},
      {"Gemm", gemm},
      {"GlobalAveragePool", global_pool},
      {"GlobalMaxPool", global_pool},
      {"LayerNormalization", layer_normalization},
      {"MatMul", matmul},
      {"MatMulInteger", matmul},
      {"MaxPool", pool},
      {"Mean", broadcast_inputs},
      {"NonMaxSuppression", [](const InferenceContext& /*context*/) { return Sizes{Size(), 3}; }},
      {"NonZero",
       [](const InferenceContext& context) { return Sizes{context.info(0).shape ? context.rank(0) : Size(), Size()}; }},
      {"Pad", pad},
      {"QLinearConv", without_scales<convolution>},
      {"QLinearMatMul", without_scales<matmul>},
      {"RMSNormalization", layer_normalization},
      {"Range", range},
      {"Reshape", reshape},
      {"Resize", resize},
      {"Shape", shape_list},
      {"SimplifiedLayerNormalization", layer_normalization},
      {"Size", [](const InferenceContext& /*context*/) { return Sizes(); }},
      {"Slice", slice},
      {"SpaceToDepth", move_blocks},
      {"Split", split},
      {"Squeeze", squeeze},
      {"Tile", tile},
      {"TopK", top_k},
      {"Transpose", transpose},
      {"Unsqueeze", unsqueeze},
      {"com.microsoft.DynamicQuantizeMatMul", matmul},
      {"com.microsoft.GatherBlockQuantized", gather_blocks},
      {"com.microsoft.GroupQueryAttention", group_query_attention},
      {"com.microsoft.MatMulBnb4", product_with_blocks},
      {"com.microsoft.MatMulIntegerToFloat", matmul},
      {"com.microsoft.MatMulNBits", product_with_blocks},
      {"com.microsoft.MultiHeadAttention", multi_head_attention},
      {"com.microsoft.QGemm", without_scales<gemm>},
      {"com.microsoft.QLinearAdd", without_scales<broadcast_inputs>},
      {"com.microsoft.QLinearGlobalAveragePool", without_scales<global_pool>},
      {"com.microsoft.QLinearMul", without_scales<broadcast_inputs>},
      {"com.microsoft.SkipLayerNormalization", skip_normalization},
      {"com.microsoft.SkipSimplifiedLayerNormalization", skip_normalization},
  };
  for (const char* name : {"BatchNormalization",
                           "CastLike",
                           "Clip",
                           "CumSum",
                           "Dropout",
                           "GroupNormalization",
                           "InstanceNormalization",
                           "LRN",
                           "LogSoftmax",
                           "PRelu",
                           "RotaryEmbedding",
                           "ScatterElements",
                           "ScatterND",
                           "Softmax",
                           "TensorScatter",
                           "Trilu",
                           "DequantizeLinear",
                           "QuantizeLinear",
                           "com.microsoft.BiasGelu",
                           "com.microsoft.FastGelu",
                           "com.microsoft.Gelu",
                           "com.microsoft.QuickGelu",
                           "com.microsoft.MoE",
                           "com.microsoft.QMoE",
                           "com.microsoft.DequantizeLinear",
                           "com.microsoft.QuantizeLinear",
                           "com.microsoft.QLinearLeakyRelu",
                           "com.microsoft.QLinearSigmoid",
                           "com.microsoft.QLinearSoftmax",
                           "com.microsoft.RotaryEmbedding"}) {
    rules.emplace(name, as_first_input);
  }
  for (const Operator& op : operators()) {
    if (op.elementwise) rules.emplace(op.name, broadcast_inputs);
    if (op.name.starts_with("Reduce")) rules.emplace(op.name, reduce);
  }
  return rules;
}

}  // namespace

Sizes shape_of_output(const InferenceContext& context) {
  static const std::map<std::string_view, Rule> rules = shape_rules();
  return rules.at(context.node.op->name)(context);
}

}  // namespace tandem::symbolic
