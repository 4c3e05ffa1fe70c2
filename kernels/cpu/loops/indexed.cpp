// Gathers and scatters copy whole runs where one index serves many elements. Otherwise they list the places of a block
// of elements first, so that the loop that moves them does nothing else.

#include <cstdlib>

#include "kernels/cpu/loops/blocks.h"

namespace tandem::portable {
namespace {

constexpr Index places_per_block = block_length<Index>;

// Lookup::follow for the tuples at origin + walk(i), from `begin` on.
bool follow_block(const Lookup& lookup, const Array& indices, Index origin, const Walk& walk, Index begin, Index length,
                  Index* places) {
  Index buffer[places_per_block];
  for (int axis = 0; axis < lookup.length; ++axis) {
    const Index* chosen = fetch(indices, origin + axis * lookup.step, walk, begin, length, buffer);
    const bool inside = vectorized([=, size = lookup.sizes[axis], stride = lookup.strides[axis]] {
      Index signs = 0;
      with_small_constant(stride, [&](auto apart) {
        for (Index i = 0; i < length; ++i) {
          const Index position = chosen[i] + (chosen[i] < 0 ? size : 0);
          signs |= position | subtract(size - 1, position);
          places[i] = add(places[i], multiply<Index>(position, apart));
        }
      });
      return signs >= 0;
    });
    if (!inside) return false;
  }
  return true;
}

bool shares_indices(const Walk& indices, const Walk& elements) {
  return indices.strides[0] == 0 && std::min(indices.sizes[0].value, elements.sizes[0].value) >= least_run / 2;
}

template <class Bits>
void gather_runs(const Gather& gather, Index index, Index end) {
  constexpr Bits zero = 0;
  while (index < end) {
    const Source source = gather.source(index);
    const Index length = std::min(source.length, end - index);
    const Bits* from = source.first != nullptr ? reinterpret_cast<const Bits*>(source.first) : &zero;
    copy_run(gather.arrays[Gather::output].as<Bits>() + index, 1, from, source.stride, length);
    index += length;
  }
}

template <class Bits>
void gather_elements(const Gather& gather, Index begin, Index end) {
  const Bits* input = gather.arrays[Gather::input].as<Bits>();
  Index places[places_per_block];
  for (; begin < end; begin += places_per_block) {
    const Index length = std::min(places_per_block, end - begin);
    list_places(gather.input_walk, begin, length, places);
    if (follow_block(gather.lookup, gather.arrays[Gather::indices], 0, gather.index_walk, begin, length, places)) {
      Bits* output = gather.arrays[Gather::output].as<Bits>() + begin;
#pragma GCC unroll 4
      for (Index i = 0; i < length; ++i) output[i] = input[places[i]];
    } else {
      gather_runs<Bits>(gather, begin, begin + length);
    }
  }
}

// How a scatter applies a block of updates of the type `dtype`: to listed places in order, or to consecutive ones.
struct Updating {
  DType dtype;
  void (*listed)(const Scatter&, const Index* places, const void* updates, Index length);
  void (*consecutive)(const Scatter&, Index first, const void* updates, Index length);
};

template <class Bits>
Updating replacing(DType dtype) {
  return {dtype,
          [](const Scatter& scatter, const Index* places, const void* updates, Index length) {
            Bits* output = scatter.arrays[Scatter::output].as<Bits>();
            for (Index i = 0; i < length; ++i) output[places[i]] = static_cast<const Bits*>(updates)[i];
          },
          [](const Scatter& scatter, Index first, const void* updates, Index length) {
            std::copy_n(static_cast<const Bits*>(updates), length, scatter.arrays[Scatter::output].as<Bits>() + first);
          }};
}

template <class T>
void combine_listed(const Scatter& scatter, const Index* places, const void* block, Index length) {
  const Array output = scatter.arrays[Scatter::output];
  const T* updates = static_cast<const T*>(block);
  if (output.dtype == dtype_of<T>()) {
    T* elements = output.as<T>();
    for (Index i = 0; i < length; ++i) elements[places[i]] = scatter.combine(elements[places[i]], updates[i]);
  } else {
    for (Index i = 0; i < length; ++i)
      store(output, places[i], scatter.combine(load<T>(output, places[i]), updates[i]));
  }
}

template <class T>
void combine_consecutive(const Scatter& scatter, Index first, const void* block, Index length) {
  T results[places_per_block];
  const T* elements = fetch_run(scatter.arrays[Scatter::output], first, 1, length, results);
  for (Index i = 0; i < length; ++i) results[i] = scatter.combine(elements[i], static_cast<const T*>(block)[i]);
  put_run(scatter.arrays[Scatter::output], first, 1, length, results);
}

Updating updating_of(const Scatter& scatter) {
  const Array& output = scatter.arrays[Scatter::output];
  Updating updating{};
  if (scatter.kind == Scatter::Kind::replace) {
    with_element_bits(output, [&]<class Bits>(Bits) { updating = replacing<Bits>(output.dtype); });
  } else {
    with_arithmetic<float>(output.dtype,
                           [&]<class T>(T) { updating = {dtype_of<T>(), combine_listed<T>, combine_consecutive<T>}; });
  }
  return updating;
}

// Takes the lanes from `begin` to `end` through one step.
void scatter_across(const Scatter& scatter, const Updating& updating, Index step, Index begin, Index end) {
  const Array& indices = scatter.arrays[Scatter::indices];
  const bool runs = scatter.lane_output.strides[0] == 1 && shares_indices(scatter.lane_indices, scatter.lane_output);
  Index places[places_per_block];
  alignas(64) std::byte buffer[block_bytes];
  for (Index lane = begin, length = 0; lane < end; lane += length) {
    length = std::min(places_per_block, end - lane);
    if (runs) length = std::min({length, scatter.lane_output.run(lane), scatter.lane_indices.run(lane)});
    const void* updates = fetch(scatter.arrays[Scatter::updates], scatter.step_updates(step), scatter.lane_updates,
                                lane, length, updating.dtype, buffer);
    const Index tuples = scatter.step_indices(step);
    list_places(scatter.lane_output, lane, runs ? 1 : length, places);
    if (runs && scatter.lookup.follow(indices, tuples + scatter.lane_indices(lane), places[0])) {
      updating.consecutive(scatter, places[0], updates, length);
    } else if (!runs && follow_block(scatter.lookup, indices, tuples, scatter.lane_indices, lane, length, places)) {
      updating.listed(scatter, places, updates, length);
    } else {
      for (Index i = 0; i < length; ++i) scatter.update(lane + i, step);
    }
  }
}

// Takes one lane through all steps.
void scatter_along(const Scatter& scatter, const Updating& updating, Index lane) {
  Index places[places_per_block];
  alignas(64) std::byte buffer[block_bytes];
  for (Index step = 0; step < scatter.steps; step += places_per_block) {
    const Index length = std::min(places_per_block, scatter.steps - step);
    std::fill_n(places, length, scatter.lane_output(lane));
    if (follow_block(scatter.lookup, scatter.arrays[Scatter::indices], scatter.lane_indices(lane), scatter.step_indices,
                     step, length, places)) {
      const void* updates = fetch(scatter.arrays[Scatter::updates], scatter.lane_updates(lane), scatter.step_updates,
                                  step, length, updating.dtype, buffer);
      updating.listed(scatter, places, updates, length);
    } else {
      for (Index i = 0; i < length; ++i) scatter.update(lane, step + i);
    }
  }
}

}  // namespace

void run_on_host(const Gather& gather, Index count, int threads) {
  const bool runs = shares_indices(gather.index_walk, gather.input_walk);
  void (*loop)(const Gather&, Index, Index) = nullptr;
  with_element_bits(gather.arrays[Gather::output],
                    [&]<class Bits>(Bits) { loop = runs ? gather_runs<Bits> : gather_elements<Bits>; });
  share_out(count, threads, [&](Index begin, Index end) { loop(gather, begin, end); });
}

// Goes along whichever of the lanes and the steps are closer in memory, unless those are few.
void run_on_host(const ScatterRows& scatter, Index count, int threads) {
  const bool has_runs = scatter.start_of.strides[0] == 0 && scatter.row_of.strides[0] == 0;
  const Index run = has_runs ? scatter.to.sizes[0].value : 1;
  with_element_bits(scatter.arrays[ScatterRows::output], [&]<class Bits>(Bits) {
    share_out(count / run, threads, [&](Index begin, Index end) {
      for (Index index = begin * run, place = 0; index < end * run && scatter.find(index, place); index += run) {
        copy_run(scatter.arrays[ScatterRows::output].as<Bits>() + place, scatter.to.strides[0],
                 scatter.arrays[ScatterRows::updates].as<Bits>() + scatter.from(index), scatter.from.strides[0], run);
      }
    });
  });
}

void run_on_host(const Scatter& scatter, Index count, int threads) {
  const Updating updating = updating_of(scatter);
  const bool steps_are_closer = std::abs(scatter.step_updates.strides[0]) < std::abs(scatter.lane_updates.strides[0]);
  const bool along = std::min(count, scatter.steps) < least_run ? scatter.steps > count : steps_are_closer;
  share_out(count, threads, [&](Index begin, Index end) {
    if (along) {
      for (Index lane = begin; lane < end; ++lane) scatter_along(scatter, updating, lane);
    } else {
      for (Index step = 0; step < scatter.steps; ++step) scatter_across(scatter, updating, step, begin, end);
    }
  });
}

}  // namespace tandem::portable
