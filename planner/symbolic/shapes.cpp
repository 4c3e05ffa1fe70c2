// The shape of each operator's outputs. A rule may assume that the run succeeds, and nothing else: a free size may be
// 0, 1 or larger than any bound.

#include <algorithm>
#include <cmath>
#include <map>

#include "graph/ops/axes.h"
#include "graph/ops/math/equation.h"
#include "graph/ops/nn/resize.h"
#include "graph/ops/rules.h"
#include "graph/ops/nn/window.h"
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

Sizes as_first_input(const Site& site) { return site.shape(0); }

Sizes broadcast_inputs(const Site& site) {
  Sizes result;
  for (std::size_t input = 0; input < site.inputs.size(); ++input) result = broadcast(result, site.shape(input));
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
Size reshaped_size(const Site& site, std::size_t axis) {
  const Size& wanted = site.elements(1)[axis];
  const std::optional<Sizes>& input = site.facts(0).shape;
  const Size copied = input && axis < input->size() ? (*input)[axis] : Size();
  if (wanted.equals(copied)) return wanted;
  if (!wanted.is_at_least(0)) return {};
  if (wanted.is_at_least(1) || site.attrs().flag("allowzero") || (input && axis >= input->size())) return wanted;
  if (wanted.equals(0)) return copied;
  return copied.is_zero_with(wanted) ? wanted : Size();
}

Sizes reshape(const Site& site) {
  const Sizes& wanted = site.elements(1);
  Sizes result;
  for (std::size_t axis = 0; axis < wanted.size(); ++axis) result.push_back(reshaped_size(site, axis));
  const auto open = std::ranges::find_if_not(result, &Size::is_known) - result.begin();
  if (open == std::ssize(result) || !site.facts(0).shape) return result;
  const Sizes others = joined(part_of(result, 0, open), rest_of(result, open + 1));
  if (wanted[open].equals(-1) || product(others).is_at_least(1)) result[open] = missing_size(site.shape(0), others);
  return result;
}

Sizes flatten(const Site& site) {
  if (!site.facts(0).shape) return Sizes(2);
  const int axis = site.attrs().integer("axis") == site.rank(0) ? site.rank(0) : site.axis();
  return {product(part_of(site.shape(0), 0, axis)), product(rest_of(site.shape(0), axis))};
}

// Input 0 with a size of 1 on these axes, or without them.
Sizes collapsed(const Site& site, const Ints& axes, bool keeps_axes) {
  Sizes result;
  for (int axis = 0; axis < site.rank(0); ++axis) {
    const bool named = std::ranges::count(axes, axis) > 0;
    if (!named || keeps_axes) result.push_back(named ? 1 : site.shape(0)[axis]);
  }
  return result;
}

bool lists_axes(const Site& site) { return site.has(1) && !site.elements(1).empty(); }

// The same for the axes that input 1 lists.
Sizes collapsed(const Site& site, bool keeps_axes) {
  if (const std::optional<Ints> axes = site.axes(1, site.rank(0))) return collapsed(site, *axes, keeps_axes);
  return unknown_sizes(site.rank(0) - (keeps_axes ? 0 : std::ssize(site.elements(1))));
}

Sizes squeeze(const Site& site) {
  if (lists_axes(site)) return collapsed(site, false);
  Sizes result = site.shape(0);
  std::erase_if(result, [](const Size& size) { return !size.is_at_least(2) && proved(size.fixed()) == 1; });
  return result;
}

Sizes unsqueeze(const Site& site) {
  const int rank = site.rank(0) + static_cast<int>(site.elements(1).size());
  std::optional<Ints> axes = site.axes(1, rank);
  if (!axes) return Sizes(rank);
  std::ranges::sort(*axes);
  Sizes result = site.shape(0);
  for (const std::int64_t axis : *axes) result.insert(result.begin() + axis, 1);
  return result;
}

Sizes reduce(const Site& site) {
  const bool keeps_axes = site.attrs().flag("keepdims");
  if (lists_axes(site)) return collapsed(site, keeps_axes);
  if (site.attrs().flag("noop_with_empty_axes")) return site.shape(0);
  return keeps_axes ? Sizes(site.rank(0), 1) : Sizes();
}

Sizes arg_extremum(const Site& site) { return collapsed(site, {site.axis()}, site.attrs().flag("keepdims")); }
Sizes global_pool(const Site& site) { return collapsed(site, axis_range(2, std::max(site.rank(0), 2)), true); }

Sizes layer_normalization(const Site& site) {
  if (site.output > 0) return collapsed(site, axis_range(site.axis(), site.rank(0)), true);
  Sizes result = site.shape(0);
  const Sizes scaled = broadcast(result, site.facts(1).shape.value_or(Sizes()));
  for (std::size_t axis = 0; axis < result.size(); ++axis) {
    if (scaled[axis].fixed()) result[axis] = scaled[axis];
  }
  return result;
}

Sizes transpose(const Site& site) {
  if (!site.attrs().has("perm")) return {site.shape(0).rbegin(), site.shape(0).rend()};
  const Ints& order = site.attrs().integers("perm");
  const Sizes input = site.shape_of_rank(0, order.size());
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

Sizes slice(const Site& site) {
  Sizes result = site.shape(0);
  const Sizes& starts = site.elements(1);
  const std::optional<Ints> axes =
      site.has(3) ? site.axes(3, site.rank(0)) : axis_range(0, static_cast<int>(starts.size()));
  if (!axes) return Sizes(result.size());
  for (std::size_t i = 0; i < axes->size(); ++i) {
    Size& size = result.at((*axes)[i]);
    size = sliced_size(size, starts.at(i), site.elements(2).at(i), site.has(4) ? site.elements(4).at(i) : 1);
  }
  return result;
}

Sizes split(const Site& site) {
  Sizes result = site.shape(0);
  Size& size = result[site.axis()];
  const std::int64_t parts = std::ssize(site.node.outputs);
  if (site.has(1)) {
    size = site.facts(1).elements ? site.elements(1).at(site.output) : Size();
  } else {
    const Size each = size.fixed() ? *size.fixed() / parts + (*size.fixed() % parts > 0 ? 1 : 0) : size / parts;
    size = site.output + 1 < site.node.outputs.size() ? each : size - each * (parts - 1);
  }
  return result;
}

Sizes concatenate(const Site& site) {
  Sizes result = site.shape(0);
  const std::size_t along = site.axis();
  for (std::size_t input = 1; input < site.inputs.size(); ++input) {
    const Sizes next = site.shape_of_rank(input, result.size());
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

Sizes pad(const Site& site) {
  Sizes result = site.shape(0);
  const std::optional<Ints> axes = site.has(3) ? site.axes(3, site.rank(0)) : axis_range(0, site.rank(0));
  if (!axes || !site.facts(1).elements) return Sizes(result.size());
  for (std::size_t i = 0; i < axes->size(); ++i) {
    Size& size = result[(*axes)[i]];
    size = size + site.elements(1).at(i) + site.elements(1).at(axes->size() + i);
  }
  return result;
}

Sizes tile(const Site& site) {
  Sizes result = site.shape(0);
  const Sizes repeats = site.facts(1).elements.value_or(Sizes(result.size()));
  for (std::size_t axis = 0; axis < result.size(); ++axis) result[axis] = result[axis] * repeats.at(axis);
  return result;
}

Sizes move_blocks(const Site& site) {
  const Sizes x = site.shape_of_rank(0, 4);
  const Size block = site.attrs().integer("blocksize");
  if (site.is("DepthToSpace")) return {x[0], x[1] / (block * block), x[2] * block, x[3] * block};
  return {x[0], x[1] * block * block, x[2] / block, x[3] / block};
}

Sizes gather(const Site& site) {
  return joined(joined(part_of(site.shape(0), 0, site.axis()), site.shape(1)), rest_of(site.shape(0), site.axis() + 1));
}

Sizes gather_nd(const Site& site) {
  const Size taken = site.shape(1).at(site.rank(1) - 1) + site.attrs().integer("batch_dims");
  return joined(part_of(site.shape(1), 0, site.rank(1) - 1), rest_of(site.shape(0), proved(taken.fixed())));
}

Sizes top_k(const Site& site) {
  Sizes result = site.shape(0);
  result[site.axis()] = site.facts(1).elements ? site.elements(1).at(0) : Size();
  return result;
}

Sizes range(const Site& site) {
  const auto number = [&](std::size_t input) { return site.facts(input).elements.value_or(Sizes(1)).at(0); };
  const Size length = number(1) - number(0);
  return {length.is_at_least(0) ? length / number(2).fixed().value_or(0) : Size()};
}

Sizes shape_list(const Site& site) {
  if (!site.facts(0).shape) return Sizes(1);
  const Size end = site.attrs().has("end") ? site.attrs().integer("end") : site.rank(0);
  return {sliced_size(site.rank(0), site.attrs().integer("start"), end, 1)};
}

Sizes gemm(const Site& site) {
  return {site.shape_of_rank(0, 2)[site.attrs().flag("transA") ? 1 : 0],
          site.shape_of_rank(1, 2)[site.attrs().flag("transB") ? 0 : 1]};
}

Sizes matmul(const Site& site) {
  const auto batch = [&](std::size_t input) {
    return part_of(site.shape(input), 0, std::max(site.rank(input) - 2, 0));
  };
  Sizes result = broadcast(batch(0), batch(1));
  if (site.rank(0) > 1) result.push_back(site.shape(0)[site.rank(0) - 2]);
  if (site.rank(1) > 1) result.push_back(site.shape(1).back());
  return result;
}

Sizes einsum(const Site& site) {
  Call call{site.node.op, site.attrs()};
  for (std::size_t input = 0; input < site.inputs.size(); ++input) {
    call.inputs.push_back({0, {.shape = Shape(site.rank(input), 1)}});
  }
  const ops::Equation equation = ops::equation_of(call);
  std::map<int, Size> sizes;
  for (std::size_t input = 0; input < site.inputs.size(); ++input) {
    for (int axis = 0; axis < site.rank(input); ++axis) {
      Size& size = sizes.try_emplace(equation.inputs[input][axis], 1).first->second;
      size = broadcast(size, site.shape(input)[axis]);
    }
  }
  Sizes result;
  for (const int label : equation.output) result.push_back(sizes[label]);
  return result;
}

// Each spatial axis slides by itself, so a free size can be stood in for. Its output is then linear in it, unless the
// window skips elements of the input.
Sizes slid_sizes(const Site& site, const Sizes& input, const Shape& kernel) {
  constexpr std::int64_t stand_in = 1 << 30;
  Shape shape;
  for (const Size& size : input) shape.push_back(size.fixed().value_or(stand_in));
  Call call{site.node.op, site.attrs(), {{0, {.shape = shape}}}};
  if (site.has(1)) call.inputs.push_back({0, {.shape = kernel}});
  const Window window = window_of(call);
  Sizes result;
  for (std::size_t axis = 0; axis < window.output.size(); ++axis) {
    const Size excess = input[axis + 2] - shape[axis + 2];
    Size growth = excess.equals(0) || window.strides[axis] == 1 ? excess : Size();
    if (site.is("ConvTranspose")) growth = site.attrs().has("output_shape") ? 0 : excess * window.strides[axis];
    result.push_back(growth + window.output[axis]);
  }
  return result;
}

Sizes pool(const Site& site) {
  const Sizes input = site.shape_of_rank(0, site.attrs().integers("kernel_shape").size() + 2);
  return joined(part_of(input, 0, 2), slid_sizes(site, input, {}));
}

Sizes convolution(const Site& site) {
  const Sizes input = site.shape_of_rank(0, site.rank(site.facts(1).shape ? 1 : 0));
  const Sizes weights = site.shape_of_rank(1, input.size());
  const Size channels = site.is("Conv") ? weights.at(0) : weights.at(1) * site.attrs().integer("group");
  const std::optional<Ints> kernel = fixed_sizes(joined({1, 1}, rest_of(weights, 2)));
  return joined({input[0], channels}, kernel ? slid_sizes(site, input, *kernel) : Sizes(input.size() - 2));
}

Size scaled_size(const Size& size, double scale) {
  if (const std::optional<std::int64_t> from = size.fixed()) return ops::resized_length(*from, scale);
  return scale == std::floor(scale) ? size * ops::resized_length(1, scale) : Size();
}

Sizes resize(const Site& site) {
  Sizes result = site.shape(0);
  const Ints axes = normalize_axes(
      site.attrs().has("axes") ? site.attrs().integers("axes") : axis_range(0, site.rank(0)), site.rank(0));
  const bool has_sizes = site.has(3) && site.facts(3).elements && !site.elements(3).empty() &&
                         site.attrs().text("keep_aspect_ratio_policy") == "stretch";
  const bool has_scales =
      site.has(2) && site.facts(2).constant.count() == std::ssize(axes) && is_floating(site.dtype(2));
  const std::vector<double> scales = has_scales ? ops::doubles_of(site.facts(2).constant) : std::vector<double>();
  for (std::size_t i = 0; i < axes.size(); ++i) {
    Size& size = result[axes[i]];
    size = has_sizes ? site.elements(3).at(i) : has_scales ? scaled_size(size, scales.at(i)) : Size();
  }
  return result;
}

Sizes attention(const Site& site) {
  // As [batch, heads, sequence, depth].
  const auto heads_of = [&](std::size_t input) {
    if (site.rank(0) != 3) return site.shape_of_rank(input, 4);
    const Sizes x = site.shape_of_rank(input, 3);
    const Size heads = site.attrs().integer(input == 0 ? "q_num_heads" : "kv_num_heads");
    return Sizes{x[0], heads, x[1], x[2] / heads};
  };
  const auto after_past = [&](std::size_t input) {
    Sizes x = heads_of(input);
    if (site.has(input + 3)) x[2] = site.shape_of_rank(input + 3, 4)[2] + x[2];
    return x;
  };
  if (site.output == 1 || site.output == 2) return after_past(site.output);
  const Sizes q = heads_of(0);
  if (site.output == 3) return {q[0], q[1], q[2], after_past(1)[2]};
  return site.rank(0) == 3 ? Sizes{q[0], q[2], q[1] * heads_of(2)[3]} : Sizes{q[0], q[1], q[2], heads_of(2)[3]};
}

using Rule = Sizes (*)(const Site&);

std::map<std::string_view, Rule> shape_rules() {
  std::map<std::string_view, Rule> rules{
      {"ArgMax", arg_extremum},
      {"ArgMin", arg_extremum},
      {"Attention", attention},
      {"AveragePool", pool},
      {"Concat", concatenate},
      {"ConstantOfShape", [](const Site& site) { return site.elements(0); }},
      {"Conv", convolution},
      {"ConvTranspose", convolution},
      {"DepthToSpace", move_blocks},
      {"Einsum", einsum},
      {"Expand", [](const Site& site) { return broadcast(site.shape(0), site.elements(1)); }},
      {"Flatten", flatten},
      {"Gather", gather},
      {"GatherElements", [](const Site& site) { return site.shape(1); }},
      {"GatherND", gather_nd},
      {"Gemm", gemm},
      {"GlobalAveragePool", global_pool},
      {"GlobalMaxPool", global_pool},
      {"LayerNormalization", layer_normalization},
      {"MatMul", matmul},
      {"MaxPool", pool},
      {"Mean", broadcast_inputs},
      {"NonMaxSuppression", [](const Site& /*site*/) { return Sizes{Size(), 3}; }},
      {"NonZero", [](const Site& site) { return Sizes{site.facts(0).shape ? site.rank(0) : Size(), Size()}; }},
      {"Pad", pad},
      {"RMSNormalization", layer_normalization},
      {"Range", range},
      {"Reshape", reshape},
      {"Resize", resize},
      {"Shape", shape_list},
      {"Size", [](const Site& /*site*/) { return Sizes(); }},
      {"Slice", slice},
      {"SpaceToDepth", move_blocks},
      {"Split", split},
      {"Squeeze", squeeze},
      {"Tile", tile},
      {"TopK", top_k},
      {"Transpose", transpose},
      {"Unsqueeze", unsqueeze},
  };
  for (const char* name :
       {"BatchNormalization", "CastLike", "Clip", "CumSum", "Dropout", "GroupNormalization", "InstanceNormalization",
        "LRN", "LogSoftmax", "PRelu", "RotaryEmbedding", "ScatterElements", "ScatterND", "Softmax", "Trilu"}) {
    rules.emplace(name, as_first_input);
  }
  for (const Operator& op : operators()) {
    if (op.elementwise) rules.emplace(op.name, broadcast_inputs);
    if (op.name.starts_with("Reduce")) rules.emplace(op.name, reduce);
  }
  return rules;
}

}  // namespace

Sizes shape_of_output(const Site& site) {
  static const std::map<std::string_view, Rule> rules = shape_rules();
  return rules.at(site.node.op->name)(site);
}

}  // namespace tandem::symbolic
