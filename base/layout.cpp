#include "base/layout.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <vector>

namespace tandem {
namespace {

using Axes = std::vector<std::size_t>;

Axes all_axes(const Shape& shape) {
  Axes axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Strides dense_in_order(const Shape& shape, const Axes& outermost_first) {
  Strides strides(shape.size());
  std::int64_t stride = 1;
  for (auto axis = outermost_first.rbegin(); axis != outermost_first.rend(); ++axis) {
    strides[*axis] = stride;
    stride *= std::max<std::int64_t>(shape[*axis], 1);
  }
  return strides;
}

bool is_empty(const Shape& shape) { return std::ranges::find(shape, 0) != shape.end(); }

// Its strides are in bytes.
struct CopiedAxis {
  std::int64_t size = 1;
  std::int64_t from = 0;
  std::int64_t to = 0;
};

// Removes the axis whose elements lie closest on one side. If none is left, it gives one of size 1.
CopiedAxis take_nearest(std::vector<CopiedAxis>& axes, std::int64_t CopiedAxis::* side) {
  if (axes.empty()) return {};
  const auto nearest = std::ranges::min_element(axes, {}, [&](const CopiedAxis& axis) { return std::abs(axis.*side); });
  const CopiedAxis taken = *nearest;
  axes.erase(nearest);
  return taken;
}

// Goes tile by tile, so that both sides use whole cache lines. `Bytes` is a piece's size, or 0 to take `bytes`.
template <std::size_t Bytes>
void copy_plane(const std::byte* from, std::byte* to, CopiedAxis rows, CopiedAxis columns, std::size_t bytes) {
  constexpr std::int64_t side = 32;
  for (std::int64_t top = 0; top < rows.size; top += side) {
    for (std::int64_t left = 0; left < columns.size; left += side) {
      for (std::int64_t row = top; row < std::min(top + side, rows.size); ++row) {
        for (std::int64_t column = left; column < std::min(left + side, columns.size); ++column) {
          std::memcpy(to + row * rows.to + column * columns.to, from + row * rows.from + column * columns.from,
                      Bytes != 0 ? Bytes : bytes);
        }
      }
    }
  }
}

}  // namespace

Strides row_major(const Shape& shape) { return dense_in_order(shape, all_axes(shape)); }

Strides channels_last(const Shape& shape) {
  Axes axes = all_axes(shape);
  if (axes.size() > 2) std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  return dense_in_order(shape, axes);
}

Strides outermost(const Shape& shape, int axis) {
  if (shape.empty()) return {};
  Shape others = shape;
  others[axis] = 1;
  Strides strides = row_major(others);
  strides[axis] = TensorType{.shape = others}.count();
  return strides;
}

Strides dense_like(const Shape& shape, const Strides& strides) {
  // Axes that say nothing about order, being of size 1 or broadcast, keep their places.
  Axes order = all_axes(shape);
  Axes places;
  std::ranges::copy_if(order, std::back_inserter(places), [&](auto a) { return shape[a] > 1 && strides[a] != 0; });
  Axes sorted = places;
  std::ranges::stable_sort(sorted, [&](auto a, auto b) { return std::abs(strides[a]) > std::abs(strides[b]); });
  for (std::size_t i = 0; i < places.size(); ++i) order[places[i]] = sorted[i];
  return dense_in_order(shape, order);
}

bool same_layout(const Shape& shape, const Strides& a, const Strides& b) {
  return is_empty(shape) || std::ranges::all_of(all_axes(shape), [&](auto i) { return shape[i] == 1 || a[i] == b[i]; });
}

bool is_dense(const Shape& shape, const Strides& strides) {
  return same_layout(shape, strides, dense_like(shape, strides));
}

Strides broadcast_strides(const Shape& shape, const Strides& strides, const Shape& to) {
  Strides stretched(to.size(), 0);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1) stretched[to.size() - shape.size() + axis] = strides[axis];
  }
  return stretched;
}

std::optional<Strides> reshape_strides(const Shape& shape, const Strides& strides, const Shape& to) {
  if (is_empty(shape)) return row_major(to);
  // From the innermost axis out, deal each run of evenly spaced elements to the new axes.
  Strides result(to.size());
  std::size_t next = shape.size();
  std::int64_t run_length = 1;
  std::int64_t run_stride = 1;
  for (std::size_t axis = to.size(); axis-- > 0;) {
    while (run_length % to[axis] != 0) {
      if (shape[--next] == 1) continue;
      if (run_length == 1) run_stride = strides[next];
      if (strides[next] != run_stride * run_length) return std::nullopt;
      run_length *= shape[next];
    }
    result[axis] = run_stride;
    run_stride *= to[axis];
    run_length /= to[axis];
  }
  return result;
}

void copy_strided(const TensorType& type, const std::byte* from, const Strides& from_strides, std::byte* to,
                  const Strides& to_strides) {
  if (type.count() == 0) return;
  // Inner axes that are contiguous on both sides are copied as one piece.
  const auto element = static_cast<std::int64_t>(size_of(type.dtype));
  const Shape& shape = type.shape;
  std::size_t rank = shape.size();
  std::int64_t piece = 1;
  while (rank > 0 && (shape[rank - 1] == 1 || (from_strides[rank - 1] == piece && to_strides[rank - 1] == piece))) {
    piece *= shape[--rank];
  }
  std::vector<CopiedAxis> axes;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (shape[axis] > 1) axes.push_back({shape[axis], from_strides[axis] * element, to_strides[axis] * element});
  }
  const CopiedAxis written = take_nearest(axes, &CopiedAxis::to);
  const CopiedAxis read = take_nearest(axes, &CopiedAxis::from);
  const auto bytes = static_cast<std::size_t>(piece * element);
  const auto copy = bytes == 1   ? copy_plane<1>
                    : bytes == 2 ? copy_plane<2>
                    : bytes == 4 ? copy_plane<4>
                                 : copy_plane<0>;
  Shape index(axes.size(), 0);
  for (std::int64_t left = type.count() / (piece * read.size * written.size); left > 0; --left) {
    copy(from, to, read, written, bytes);
    for (std::size_t axis = axes.size(); axis-- > 0;) {
      const std::int64_t step = index[axis] + 1 < axes[axis].size ? 1 : -index[axis];
      index[axis] += step;
      from += step * axes[axis].from;
      to += step * axes[axis].to;
      if (step == 1) break;
    }
  }
}

}  // namespace tandem
