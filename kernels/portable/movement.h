#pragma once

#include "kernels/portable/walk.h"

// Functors that move elements without looking at them.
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

struct Gather : Arrays {
  enum { output, input, indices, fault };
  Walk input_walk;  // With the gathered axis at 0.
  Walk index_walk;
  Index axis_size = 0;
  Index axis_stride = 0;

  TANDEM_PORTABLE Source source(Index index) const {
    auto chosen = load<Index>(arrays[indices], index_walk(index));
    if (chosen < 0) chosen += axis_size;
    if (chosen < 0 || chosen >= axis_size) {
      raise_fault();
      return {};
    }
    const Index same_index = index_walk.strides[0] == 0 ? index_walk.run(index) : 1;
    const Index even = input_walk.run(index);
    return {arrays[input].at(input_walk(index) + chosen * axis_stride), input_walk.strides[0],
            same_index < even ? same_index : even};
  }

  TANDEM_PORTABLE void raise_fault() const {
#ifdef __CUDA_ARCH__
    *arrays[fault].as<volatile std::uint32_t>() = 1;
#else
    __atomic_store_n(arrays[fault].as<std::uint32_t>(), 1, __ATOMIC_RELAXED);
#endif
  }

  TANDEM_PORTABLE void operator()(Index index) const { copy_element(arrays[output], index, source(index).first); }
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
    position = (position % period + period) % period;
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
