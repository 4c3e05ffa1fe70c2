// The kernels of Gather, Scatter and Resize: functors that find their elements through an array of indices.
#pragma once

#include "kernels/portable/arithmetic.h"
#include "kernels/portable/movement.h"

namespace tandem::portable {

TANDEM_PORTABLE inline void raise_fault(const Array& flag) {
#ifdef __CUDA_ARCH__
  *flag.as<volatile std::uint32_t>() = 1;
#else
  __atomic_store_n(flag.as<std::uint32_t>(), 1, __ATOMIC_RELAXED);
#endif
}

// Follows a tuple of indices, one for each of some axes.
struct Lookup {
  int length = 1;
  Index step = 0;  // From one index of a tuple to the next.
  Index sizes[max_rank] = {};
  Index strides[max_rank] = {};

  // Moves `place` by the tuple that starts at `first`. False if an index is out of range.
  TANDEM_PORTABLE bool follow(const Array& indices, Index first, Index& place) const {
    TANDEM_ROLLED
    for (int i = 0; i < length; ++i) {
      const Index at = first + i * step;
      Index chosen = indices.dtype == DType::int32 ? indices.as<std::int32_t>()[at] : indices.as<Index>()[at];
      if (chosen < 0) chosen += sizes[i];
      if (chosen < 0 || chosen >= sizes[i]) return false;
      place += chosen * strides[i];
    }
    return true;
  }
};

struct Gather : Arrays {
  enum { output, input, indices, fault };
  Walk input_walk;  // With the axes of the lookup at 0.
  Walk index_walk;
  Lookup lookup;

  TANDEM_PORTABLE Source source(Index index) const {
    Index place = input_walk(index);
    if (!lookup.follow(arrays[indices], index_walk(index), place)) {
      raise_fault(arrays[fault]);
      return {};
    }
    const Index length = index_walk.strides[0] == 0 ? minimum(index_walk.run(index), input_walk.run(index)) : 1;
    return {arrays[input].at(place), input_walk.strides[0], length};
  }

  TANDEM_PORTABLE void operator()(Index index) const { copy_element(arrays[output], index, source(index).first); }
};

// Changes an output that holds the data already. An index is a lane: the updates that might meet at one element. It
// takes them step by step, in row-major order.
struct Scatter : Arrays {
  enum { output, updates, indices, fault };
  enum class Kind { replace, add, multiply, max, min };
  Walk lane_output;  // With the axes of the lookup at 0.
  Walk lane_updates;
  Walk lane_indices;
  Walk step_updates;
  Walk step_indices;
  Index steps = 0;
  Lookup lookup;
  Kind kind = Kind::replace;

  template <class T>
  TANDEM_PORTABLE T combine(T a, T b) const {
    if (kind == Kind::add) return add(a, b);
    if (kind == Kind::multiply) return multiply(a, b);
    return kind == Kind::max ? maximum(a, b) : minimum(a, b);
  }

  TANDEM_PORTABLE void update(Index lane, Index step) const {
    Index to = lane_output(lane);
    if (!lookup.follow(arrays[indices], lane_indices(lane) + step_indices(step), to)) return raise_fault(arrays[fault]);
    const Index from = lane_updates(lane) + step_updates(step);
    if (kind == Kind::replace) return copy_element(arrays[output], to, arrays[updates].at(from));
    with_arithmetic<double>(arrays[output].dtype, [&](auto zero) {
      using T = decltype(zero);
      store(arrays[output], to, combine(load<T>(arrays[output], to), load<T>(arrays[updates], from)));
    });
  }

  TANDEM_PORTABLE void operator()(Index lane) const {
    TANDEM_ROLLED
    for (Index step = 0; step < steps; ++step) update(lane, step);
  }
};

// Weighted sums along one axis. A tap of weight 0 is not read, so an infinity spreads no further than it counts.
struct Resample : Arrays {
  enum { output, input, positions, weights };
  Walk lines;  // From an output to the start of its line in the input,
  Walk rows;   // and of its row in the two tables.
  Index taps = 0;
  Index axis_stride = 0;

  // Calls visit(weight, place in the input).
  template <class T, class Visit>
  TANDEM_PORTABLE void for_each_tap(Index index, const Visit& visit) const {
    const Index line = lines(index);
    const Index row = rows(index);
    TANDEM_ROLLED
    for (Index tap = row; tap < row + taps; ++tap) {
      const T weight = arrays[weights].as<T>()[tap];
      if (weight != 0) visit(weight, line + arrays[positions].as<Index>()[tap] * axis_stride);
    }
  }

  template <class T>
  TANDEM_PORTABLE void write(Index index) const {
    T sum = 0;
    for_each_tap<T>(index, [&](T weight, Index place) { sum += weight * load<T>(arrays[input], place); });
    const DType dtype = arrays[output].dtype;
    if (dtype != DType::float32 && dtype != DType::float64 && dtype != DType::float16 && dtype != DType::bfloat16) {
      sum = minimum(maximum<T>(std::rint(sum), lowest<Index>(dtype)), static_cast<T>(highest<std::uint64_t>(dtype)));
    }
    store(arrays[output], index, sum);
  }

  TANDEM_PORTABLE void operator()(Index index) const {
    arrays[weights].dtype == DType::float32 ? write<float>(index) : write<double>(index);
  }
};

}  // namespace tandem::portable
