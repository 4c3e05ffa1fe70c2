// Operators that only change how the memory of their first input is read.

#include <algorithm>
#include <iterator>
#include <numeric>
#include <utility>

#include "graph/ops/axes.h"
#include "graph/ops/composer.h"

namespace tandem::ops {
namespace {

std::int64_t count_of(Shape shape) { return TensorType{.shape = std::move(shape)}.count(); }

// Makes `op` keep the elements in row-major order, under the shape that `rule` gives.
Operator reshaping(Shape (*rule)(const Call&), Operator op) {
  op.infer = [rule](const Call& call) { return Types{{call.inputs[0].dtype(), rule(call)}}; };
  op.view = [rule](const Call& call, std::size_t /*output*/, const Layout& input) -> std::optional<Layout> {
    const auto strides = reshape_strides(call.inputs[0].shape(), input.strides, rule(call));
    return strides ? std::optional(Layout{*strides, input.offset}) : std::nullopt;
  };
  return op;
}

Shape reshaped(const Call& call) {
  require_rank(call, 1, 1, 1);
  const Operand& input = call.inputs[0];
  const Ints wanted = integers_of(call, 1);
  const auto refuse = [&](std::string mend) {
    return Error({.cause = concat("cannot reshape ", input.shape(), " to ", wanted), .mend = std::move(mend)});
  };
  require_within("the shape", wanted, -1, largest_size);
  if (std::ranges::count(wanted, -1) > 1) throw refuse("use -1 at most once");

  Shape shape = wanted;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 0 || call.attrs.flag("allowzero")) continue;
    if (axis >= input.shape().size()) throw refuse("a 0 copies the input's size, so use it only where there is one");
    shape[axis] = input.shape()[axis];
  }
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    if (count_of(shape) == 0) throw refuse("beside a size of 0, give the size that -1 stands for");
    *open = input.type.count() / count_of(shape);
  }
  if (count_of(shape) != input.type.count()) throw refuse(concat("give a shape of ", input.type.count(), " elements"));
  return shape;
}

Shape flattened(const Call& call) {
  const Shape& shape = call.inputs[0].shape();
  const auto cut = call.attrs.integer("axis") == std::ssize(shape) ? shape.end() : shape.begin() + axis_of(call);
  return {count_of({shape.begin(), cut}), count_of({cut, shape.end()})};
}

Shape squeezed(const Call& call) {
  const Shape& shape = call.inputs[0].shape();
  const Ints axes = normalize_axes(integers_or(call, 1, {}), call.inputs[0].rank());
  Shape result;
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (axes.empty() ? shape[axis] != 1 : std::ranges::count(axes, axis) == 0) {
      result.push_back(shape[axis]);
    } else if (shape[axis] != 1) {
      throw Error({.cause = concat("axis ", axis, " of ", shape, " has size ", shape[axis]),
                   .mend = "squeeze only axes of size 1"});
    }
  }
  return result;
}

Shape unsqueezed(const Call& call) {
  Shape shape = call.inputs[0].shape();
  Ints axes = integers_of(call, 1);
  axes = normalize_axes(axes, static_cast<int>(shape.size() + axes.size()));
  std::ranges::sort(axes);
  for (const std::int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return shape;
}

// The input's sizes or strides, in the output's order.
Ints transposed(const Call& call, const Ints& values) {
  if (!call.attrs.has("perm")) return {values.rbegin(), values.rend()};
  require_length("perm", call.attrs.integers("perm"), values.size());
  Ints result = normalize_axes(call.attrs.integers("perm"), call.inputs[0].rank());
  for (std::int64_t& axis : result) axis = values[axis];
  return result;
}

Types infer_transpose(const Call& call) { return {{call.inputs[0].dtype(), transposed(call, call.inputs[0].shape())}}; }

Layout view_transpose(const Call& call, std::size_t /*output*/, const Layout& input) {
  return {transposed(call, input.strides), input.offset};
}

Types infer_expand(const Call& call) {
  require_rank(call, 1, 1, 1);
  const Ints shape = integers_of(call, 1);
  require_within("the shape", shape, 0, largest_size);
  return {{call.inputs[0].dtype(), broadcast(call.inputs[0].shape(), shape)}};
}

Layout view_expand(const Call& call, std::size_t /*output*/, const Layout& input) {
  return {broadcast_strides(call.inputs[0].shape(), input.strides, infer_expand(call)[0].shape), input.offset};
}

// The elements that Slice takes from one axis.
struct Range {
  std::int64_t first = 0;
  std::int64_t count = 0;
  std::int64_t step = 1;
};

Range clamp_range(std::int64_t size, std::int64_t start, std::int64_t end, std::int64_t step) {
  if (step == 0) throw Error({.cause = "a step is 0", .mend = "make it positive or negative"});
  if (size == 0) return {};
  step = std::clamp(step, -size, size);  // A longer step takes the same single element.
  const std::int64_t backwards = step < 0 ? 1 : 0;
  start = std::clamp<std::int64_t>(start < 0 ? start + size : start, 0, size - backwards);
  end = std::clamp(end < 0 ? end + size : end, -backwards, size - backwards);
  const std::int64_t count = (end - start + step + (step < 0 ? 1 : -1)) / step;
  return count > 0 ? Range{start, count, count > 1 ? step : 1} : Range{};
}

std::vector<Range> slice_ranges(const Call& call) {
  const Shape& shape = call.inputs[0].shape();
  const Ints starts = integers_of(call, 1);
  const Ints ends = integers_of(call, 2);
  const Ints steps = integers_or(call, 4, Ints(starts.size(), 1));
  const Ints axes =
      normalize_axes(integers_or(call, 3, axis_range(0, static_cast<int>(starts.size()))), call.inputs[0].rank());
  require_length("ends", ends, starts.size());
  require_length("axes", axes, starts.size());
  require_length("steps", steps, starts.size());
  std::vector<Range> ranges;
  for (const std::int64_t size : shape) ranges.push_back({.count = size});
  for (std::size_t i = 0; i < axes.size(); ++i)
    ranges[axes[i]] = clamp_range(shape[axes[i]], starts[i], ends[i], steps[i]);
  return ranges;
}

Types infer_slice(const Call& call) {
  Shape shape;
  for (const Range& range : slice_ranges(call)) shape.push_back(range.count);
  return {{call.inputs[0].dtype(), shape}};
}

Layout view_slice(const Call& call, std::size_t /*output*/, Layout layout) {
  const std::vector<Range> ranges = slice_ranges(call);
  for (std::size_t axis = 0; axis < ranges.size(); ++axis) {
    layout.offset += ranges[axis].first * layout.strides[axis];
    layout.strides[axis] *= ranges[axis].step;
  }
  return layout;
}

Ints split_sizes(const Call& call) {
  const std::int64_t size = call.inputs[0].shape()[axis_of(call)];
  const std::int64_t parts = std::ssize(call.outputs);
  if (call.attrs.has("num_outputs") && call.attrs.integer("num_outputs") != parts) {
    throw Error(
        {.cause = concat("num_outputs is ", call.attrs.integer("num_outputs"), ", but it has ", parts, " outputs"),
         .mend = "make the two equal"});
  }
  Ints even(parts, (size + parts - 1) / parts);
  even.back() = size - even.front() * (parts - 1);
  Ints sizes = integers_or(call, 1, even);
  require_length("the split", sizes, call.outputs.size());
  const auto take = [](std::int64_t left, std::int64_t part) { return part < 0 || part > left ? -1 : left - part; };
  if (std::accumulate(sizes.begin(), sizes.end(), size, take) != 0) {
    throw Error({.cause = concat("cannot split an axis of size ", size, " into ", sizes),
                 .mend = concat("give sizes of 0 or more that add up to ", size)});
  }
  return sizes;
}

Types infer_split(const Call& call) {
  Types types;
  for (const std::int64_t size : split_sizes(call)) types.emplace_back(call.inputs[0].type).shape[axis_of(call)] = size;
  return types;
}

// The view of each part goes through all the sizes, so a very wide Split is done in two steps.
Replacement split_in_batches(const Call& call, Expansion& expansion) {
  constexpr std::size_t most_parts = 128;
  if (call.outputs.size() <= most_parts) return std::nullopt;
  const auto split = [&](const Operand& whole, const Ints& sizes) {
    return expansion.add("Split", {whole, Composer(expansion).list(sizes)}, {{"axis", axis_of(call)}}, sizes.size());
  };
  std::vector<Ints> batches;
  Ints totals;
  for (const std::int64_t size : split_sizes(call)) {
    if (batches.empty() || batches.back().size() == most_parts) {
      batches.emplace_back();
      totals.push_back(0);
    }
    batches.back().push_back(size);
    totals.back() += size;
  }
  Operands parts;
  auto sizes = batches.begin();
  for (const Operand& batch : split(call.inputs[0], totals))
    std::ranges::move(split(batch, *sizes++), std::back_inserter(parts));
  return parts;
}

Layout view_split(const Call& call, std::size_t output, Layout layout) {
  const Ints sizes = split_sizes(call);
  layout.offset += layout.strides[axis_of(call)] * std::reduce(sizes.begin(), sizes.begin() + output);
  return layout;
}

}  // namespace

std::vector<Operator> view_operators() {
  return {
      reshaping(reshaped,
                {.name = "Reshape", .inputs = {2, 2}, .attributes = {integer("allowzero", 0)}, .shape_inputs = {1}}),
      reshaping(flattened, {.name = "Flatten", .attributes = {integer("axis", 1)}}),
      reshaping(squeezed, {.name = "Squeeze", .inputs = {1, 2}, .shape_inputs = {1}}),
      reshaping(unsqueezed, {.name = "Unsqueeze", .inputs = {2, 2}, .shape_inputs = {1}}),
      {.name = "Transpose",
       .attributes = {optional("perm", AttributeKind::integers)},
       .infer = infer_transpose,
       .view = view_transpose},
      {.name = "Expand", .inputs = {2, 2}, .shape_inputs = {1}, .infer = infer_expand, .view = view_expand},
      {.name = "Slice", .inputs = {3, 5}, .shape_inputs = {1, 2, 3, 4}, .infer = infer_slice, .view = view_slice},
      {.name = "Split",
       .inputs = {1, 2},
       .outputs = {1, Arity::unbounded},
       .attributes = {integer("axis", 0), optional("num_outputs", AttributeKind::integer)},
       .shape_inputs = {1},
       .expand = split_in_batches,
       .infer = infer_split,
       .view = view_split},
  };
}

}  // namespace tandem::ops
