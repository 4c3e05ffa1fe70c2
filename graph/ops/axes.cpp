#include "graph/ops/axes.h"

#include <algorithm>
#include <numeric>

#include "graph/ops/rules.h"

namespace tandem {

int normalize_axis(std::int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    throw Error(
        {.cause = concat("axis ", axis, " does not exist at rank ", rank),
         .mend = rank == 0 ? "give it an input that has axes" : concat("use an axis from ", -rank, " to ", rank - 1)});
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Ints normalize_axes(Ints axes, int rank) {
  std::vector<bool> named(rank);
  for (std::int64_t& axis : axes) {
    axis = normalize_axis(axis, rank);
    if (named[axis]) throw Error({.cause = concat("axis ", axis, " is named twice"), .mend = "name each axis once"});
    named[axis] = true;
  }
  return axes;
}

Ints axis_range(int first, int last) {
  Ints axes(last - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

int axis_of(const Call& call) { return normalize_axis(call.attrs.integer("axis"), call.inputs[0].rank()); }

Ints reduced_axes(const Call& call) {
  const int rank = call.inputs[0].rank();
  Ints axes = normalize_axes(ops::integers_or(call, 1, {}), rank);
  if (axes.empty() && !call.attrs.flag("noop_with_empty_axes")) return axis_range(0, rank);
  std::ranges::sort(axes);
  return axes;
}

int summed_axis(const Call& call) {
  ops::require_one_element(call, 1);
  return normalize_axis(ops::integers_of(call, 1)[0], call.inputs[0].rank());
}

std::int64_t batch_axes_of(const Call& call) { return call.is("GatherND") ? call.attrs.integer("batch_dims") : 0; }

Padding padding_of(const Call& call) {
  const int rank = call.inputs[0].rank();
  const Ints axes = normalize_axes(ops::integers_or(call, 3, axis_range(0, rank)), rank);
  const Ints pads = ops::integers_of(call, 1);
  ops::require_length("pads", pads, 2 * axes.size());
  ops::require_within("pads", pads, -ops::largest_size, ops::largest_size);
  Padding padding{Ints(rank, 0), Ints(rank, 0)};
  for (std::size_t i = 0; i < axes.size(); ++i) {
    padding.begin[axes[i]] = pads[i];
    padding.end[axes[i]] = pads[axes.size() + i];
  }
  return padding;
}

}  // namespace tandem
