#include "kernels/portable/walk.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "base/text.h"

namespace tandem::portable {

Divisor::Divisor(Index size) : value(size), shift(31) {
  if (size > INT32_MAX) return;  // Every small index gives 0.
  const auto divisor = static_cast<std::uint64_t>(size);
  shift = std::bit_width(divisor - 1);
  multiplier = static_cast<std::uint32_t>((((std::uint64_t{1} << shift) - divisor) << 32) / divisor + 1);
}

std::vector<std::size_t> fastest_first(const Shape& shape, const Strides& strides) {
  std::vector<std::size_t> axes;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] > 1) axes.push_back(axis);
  }
  std::ranges::stable_sort(axes, {}, [&](std::size_t axis) { return std::abs(strides[axis]); });
  return axes;
}

void require_few_axes(const Shape& shape, std::size_t axes) {
  if (axes <= max_rank) return;
  throw Error({.code = ErrorCode::unsupported,
               .cause = concat("the shape ", shape, " has ", axes, " axes that cannot be merged, and the limit is ",
                               max_rank)});
}

std::vector<Walk> make_walks(const Shape& shape, const Strides& order, const std::vector<Strides>& strides) {
  std::vector<std::size_t> axes;  // The fastest of each set of merged axes.
  Shape sizes;
  for (const std::size_t axis : fastest_first(shape, order)) {
    const auto continues = [&](const Strides& each) { return each[axis] == each[axes.back()] * sizes.back(); };
    if (!axes.empty() && std::ranges::all_of(strides, continues)) {
      sizes.back() *= shape[axis];
    } else {
      axes.push_back(axis);
      sizes.push_back(shape[axis]);
    }
  }
  require_few_axes(shape, axes.size());

  std::vector<Walk> walks(strides.size());
  for (std::size_t k = 0; k < walks.size(); ++k) {
    walks[k].rank = std::max(1, static_cast<int>(axes.size()));
    for (std::size_t i = 0; i < axes.size(); ++i) {
      walks[k].sizes[i] = Divisor(sizes[i]);
      walks[k].strides[i] = strides[k][axes[i]];
    }
  }
  return walks;
}

Walk make_walk(const Shape& shape, const Strides& order, const Strides& strides) {
  return make_walks(shape, order, {strides}).front();
}

}  // namespace tandem::portable
