// Pad and Trilu go row by row: a run of the input, with something else on either side.

#include "kernels/cpu/loops/blocks.h"

namespace tandem::portable {
namespace {

// A row of a Pad lies along its fastest padded axis. Each position there is a cell of one element or several.
struct PaddedRows {
  int axis = 0;
  Index cell = 1;
  Index length = 0;

  explicit PaddedRows(const Pad& pad) {
    const Pad::Axis& inner = pad.axes[0];
    if (pad.rank > 1 && inner.padded.value == inner.size && pad.axes[1].stride == inner.size * inner.stride) {
      axis = 1;
      cell = inner.size;
    }
    length = pad.axes[axis].padded.value * cell;
  }
};

// Fills the positions from `position` to `end`, which all lie on one side of the input's row.
template <class Bits>
Bits* fill_border(const Pad& pad, const PaddedRows& rows, const Bits* from, Index position, Index end, Bits* to) {
  const Pad::Axis& axis = pad.axes[rows.axis];
  while (position < end) {
    const Index source = pad.fold(position, axis.size);
    Index step = 0;
    Index cells = end - position;
    if (pad.mode != Pad::Mode::edge && axis.size > 1 && cells > 1) {
      step = pad.mode == Pad::Mode::wrap ? 1 : pad.fold(position + 1, axis.size) - source;
      cells = std::min(cells, step > 0 ? axis.size - source : source + 1);
    }
    if (rows.cell == 1) {
      copy_run(to, 1, from + source * axis.stride, step * axis.stride, cells);
    } else {
      for (Index i = 0; i < cells; ++i) {
        copy_run(to + i * rows.cell, 1, from + (source + i * step) * axis.stride, pad.axes[0].stride, rows.cell);
      }
    }
    to += cells * rows.cell;
    position += cells;
  }
  return to;
}

template <class Bits>
void pad_rows(const Pad& pad, const PaddedRows& rows, Index begin, Index end) {
  const Pad::Axis& axis = pad.axes[rows.axis];
  const Bits value = pad.arrays[Pad::value] ? *pad.arrays[Pad::value].as<Bits>() : 0;
  for (Index row = begin; row < end; ++row) {
    Bits* to = pad.arrays[Pad::output].as<Bits>() + row * rows.length;
    Index place = 0;
    bool inside = axis.size > 0;
    Index rest = row;
    for (int i = rows.axis + 1; i < pad.rank && inside; ++i) {
      const Pad::Axis& outer = pad.axes[i];
      Index position = outer.padded.remainder(rest) - outer.before;
      rest = outer.padded.divide(rest);
      if (position < 0 || position >= outer.size) {
        inside = pad.mode != Pad::Mode::constant;
        if (inside) position = pad.fold(position, outer.size);
      }
      place += position * outer.stride;
    }
    if (!inside) {
      std::fill_n(to, rows.length, value);
      continue;
    }
    const Bits* from = pad.arrays[Pad::input].as<Bits>() + place;
    const auto border = [&](Index first, Index last) {
      to = pad.mode == Pad::Mode::constant ? std::fill_n(to, (last - first) * rows.cell, value)
                                           : fill_border(pad, rows, from, first, last, to);
    };
    border(-axis.before, 0);
    copy_run(to, 1, from, pad.axes[0].stride, axis.size * rows.cell);
    to += axis.size * rows.cell;
    border(axis.size, axis.padded.value - axis.before);
  }
}

void keep_triangle(const Triangle& triangle, Index begin, Index end) {
  const Array& output = triangle.arrays[Triangle::output];
  const Array& diagonal = triangle.arrays[Triangle::diagonal];
  const Index columns = triangle.columns.value;
  const Index edge = std::clamp(diagonal ? load<Index>(diagonal, 0) : 0, -triangle.rows.value, columns);
  for (Index row = begin; row < end; ++row) {
    const Index own = triangle.rows.remainder(row) + edge;
    const Index split = row * columns + std::clamp<Index>(triangle.upper ? own : own + 1, 0, columns);
    const Index first = triangle.upper ? split : row * columns;
    const Index last = triangle.upper ? (row + 1) * columns : split;
    std::fill(output.at(row * columns), output.at(first), std::byte{0});
    std::fill(output.at(last), output.at((row + 1) * columns), std::byte{0});
    if (first == last) continue;
    const void* kept =
        fetch(triangle.arrays[Triangle::input], 0, triangle.from, first, last - first, output.dtype, output.at(first));
    put_run(output, first, 1, last - first, output.dtype, kept);
  }
}

}  // namespace

void run_on_host(const Pad& pad, Index count, int threads) {
  const PaddedRows rows(pad);
  with_element_bits(pad.arrays[Pad::output], [&]<class Bits>(Bits) {
    share_out(count / rows.length, threads, [&](Index begin, Index end) { pad_rows<Bits>(pad, rows, begin, end); });
  });
}

void run_on_host(const Triangle& triangle, Index count, int threads) {
  share_out(count / triangle.columns.value, threads,
            [&](Index begin, Index end) { keep_triangle(triangle, begin, end); });
}

}  // namespace tandem::portable
