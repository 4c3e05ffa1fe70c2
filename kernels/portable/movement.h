// The kernels of copies, Pad and Trilu: functors that move elements without looking at them.
#pragma once

#include "kernels/portable/walk.h"

namespace tandem::portable {

// Where some consecutive elements of an output come from.
struct Source {
  const std::byte* first = nullptr;  // Null stands for zeros.
  Index stride = 0;
  Index length = 1;
};

TANDEM_PORTABLE inline void copy_element(const Array& to, Index place, const std::byte* from) {
  with_element_bits(to, [&](auto zero) {
    using Bits = decltype(zero);
    to.as<Bits>()[place] = from != nullptr ? *reinterpret_cast<const Bits*>(from) : zero;
  });
}

// A strided copy. Both walks have the same axes.
struct Move : Arrays {
  enum { output, input };
  Walk to;
  Walk from;

  TANDEM_PORTABLE void operator()(Index index) const {
    copy_element(arrays[output], to(index), arrays[input].at(from(index)));
  }
};

// Keeps one side of a diagonal of each matrix, in a row-major output. The rest is zero.
struct Triangle : Arrays {
  enum { output, input, diagonal };
  Walk from;
  Divisor rows;
  Divisor columns;
  bool upper = true;

  TANDEM_PORTABLE void operator()(Index index) const {
    const Index edge = arrays[diagonal] ? load<Index>(arrays[diagonal], 0) : 0;
    const Index own = columns.remainder(index) - rows.remainder(columns.divide(index));
    const bool kept = upper ? own >= edge : own <= edge;
    copy_element(arrays[output], index, kept ? arrays[input].at(from(index)) : nullptr);
  }
};

struct Pad : Arrays {
  enum { output, input, value };
  enum class Mode { constant, edge, reflect, wrap };

  struct Axis {
    Divisor padded;
    Index before = 0;
    Index size = 1;
    Index stride = 0;
  };

  Axis axes[max_rank];  // The fastest first.
  int rank = 1;
  Mode mode = Mode::constant;

  // The position within [0, size) that stands for one outside it.
  TANDEM_PORTABLE Index fold(Index position, Index size) const {
    if (mode == Mode::edge || size == 1) return position < 0 ? 0 : size - 1;
    const Index period = mode == Mode::wrap ? size : 2 * size - 2;
    if (position < -period || position >= period) position %= period;
    if (position < 0) position += period;
    return position < size ? position : period - position;
  }

  TANDEM_PORTABLE Source source(Index index) const {
    Index place = 0;
    Index length = 1;
    for (int i = 0; i < rank; ++i) {
      const Axis& axis = axes[i];
      Index position = axis.padded.remainder(index) - axis.before;
      index = axis.padded.divide(index);
      if (position < 0 || position >= axis.size) {
        if (mode == Mode::constant) return {arrays[value].data, 0, length};
        position = fold(position, axis.size);
      } else if (i == 0) {
        length = axis.size - position;
      }
      place += position * axis.stride;
    }
    return {arrays[input].at(place), axes[0].stride, length};
  }

  TANDEM_PORTABLE void operator()(Index index) const { copy_element(arrays[output], index, source(index).first); }
};

}  // namespace tandem::portable
