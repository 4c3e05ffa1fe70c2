#include "kernels/cpu/loops/blocks.h"

namespace tandem::portable {
namespace {

// Covers `length` indices from `begin` on with calls of visit(how many came before, their first place, the length of
// a run, how many runs). The runs of one call are walk.strides[1] apart.
template <class Visit>
void for_each_run(const Walk& walk, Index begin, Index length, const Visit& visit) {
  for (Index done = 0; done < length;) {
    const Index index = begin + done;
    const Index run = std::min(walk.run(index), length - done);
    Index rows = 1;
    Index planes = 1;
    if (run == walk.sizes[0].value && walk.rank > 1) {
      const Index row = walk.sizes[0].divide(index);
      const Index whole_rows = walk.sizes[0].divide(length - done);
      rows = std::min(walk.sizes[1].value - walk.sizes[1].remainder(row), whole_rows);
      if (rows == walk.sizes[1].value && walk.rank > 2) {
        planes = std::min(walk.sizes[2].value - walk.sizes[2].remainder(walk.sizes[1].divide(row)),
                          walk.sizes[1].divide(whole_rows));
      }
    }
    for (Index place = walk(index); planes > 0; --planes, place += walk.strides[2], done += run * rows)
      visit(done, place, run, rows);
  }
}

bool are_short_runs(Index length, Index rows) { return length < least_run / 2 && rows > length; }

// Copies `rows` runs to lie end to end.
template <class Bits>
[[gnu::noinline]] void gather_rows(Bits* to, const Bits* from, Index stride, Index length, Index row_stride,
                                   Index rows) {
  if (are_short_runs(length, rows)) {
    for (Index i = 0; i < length; ++i) copy_run(to + i, length, from + i * stride, row_stride, rows);
    return;
  }
  vectorized([=] {
    for (Index row = 0; row < rows; ++row) {
      Bits* target = to + row * length;
      const Bits* source = from + row * row_stride;
      // The next block's rows arrive while this one is worked on.
      for (Index i = 0; stride == 1 && row_stride != 0 && i < length; i += 64 / sizeof(Bits))
        __builtin_prefetch(source + rows * row_stride + i);
      if (stride == 2) {  // A constant stride vectorises.
        for (Index i = 0; i < length; ++i) target[i] = source[2 * i];
      } else {
        copy_run(target, 1, source, stride, length);
      }
    }
  });
}

// gather(to, done, part) copies the elements from `done` on as they are.
template <class Gathering>
const void* gather_as(const Array& array, Index length, DType to, void* buffer, const Gathering& gather) {
  with_element_bits(array, [&]<class Bits>(Bits) {
    if (array.dtype == to) return gather(static_cast<Bits*>(buffer), 0, length);
    Bits staged[staged_length];
    for (Index done = 0; done < length; done += staged_length) {
      const Index part = std::min(staged_length, length - done);
      gather(staged, done, part);
      convert_block(array.dtype, staged, to, static_cast<std::byte*>(buffer) + done * size_of(to), part);
    }
  });
  return buffer;
}

}  // namespace

void list_places(const Walk& walk, Index begin, Index length, Index* places) {
  for_each_run(walk, begin, length, [&](Index before, Index first, Index run, Index rows) {
    vectorized([=, to = places + before, stride = walk.strides[0], row_stride = walk.strides[1]] {
      if (are_short_runs(run, rows)) {
        for (Index i = 0; i < run; ++i) {
          for (Index row = 0; row < rows; ++row) to[row * run + i] = first + row * row_stride + i * stride;
        }
        return;
      }
      for (Index row = 0; row < rows; ++row) {
        for (Index i = 0; i < run; ++i) to[row * run + i] = first + row * row_stride + i * stride;
      }
    });
  });
}

const void* fetch_run(const Array& array, Index first, Index stride, Index length, DType to, void* buffer) {
  if (stride == 1) {
    if (array.dtype == to) return array.at(first);
    convert_block(array.dtype, array.at(first), to, buffer, length);
    return buffer;
  }
  if (stride == 0 && array.dtype != to) {
    alignas(8) std::byte one[8];
    convert_block(array.dtype, array.at(first), to, one, 1);
    const Array converted{.data = one, .dtype = to, .element_bytes = static_cast<std::uint8_t>(size_of(to))};
    return fetch_run(converted, 0, 0, length, to, buffer);
  }
  return gather_as(array, length, to, buffer, [&]<class Bits>(Bits* target, Index done, Index part) {
    gather_rows(target, array.as<Bits>() + first + done * stride, stride, part, 0, 1);
  });
}

const void* fetch(const Array& array, Index origin, const Walk& walk, Index begin, Index length, DType to,
                  void* buffer) {
  if (walk.run(begin) >= length) return fetch_run(array, origin + walk(begin), walk.strides[0], length, to, buffer);
  return gather_as(array, length, to, buffer, [&]<class Bits>(Bits* target, Index done, Index part) {
    for_each_run(walk, begin + done, part, [&](Index before, Index place, Index run, Index rows) {
      gather_rows(target + before, array.as<Bits>() + origin + place, walk.strides[0], run, walk.strides[1], rows);
    });
  });
}

void put_run(const Array& array, Index first, Index stride, Index length, DType from, const void* block) {
  if (stride == 1) return convert_block(from, block, array.dtype, array.at(first), length);
  with_element_bits(array, [&]<class Bits>(Bits) {
    Bits staged[staged_length];
    for (Index done = 0; done < length; done += staged_length) {
      const Index part = std::min(staged_length, length - done);
      convert_block(from, static_cast<const std::byte*>(block) + done * size_of(from), array.dtype, staged, part);
      copy_run(array.as<Bits>() + first + done * stride, stride, staged, 1, part);
    }
  });
}

}  // namespace tandem::portable
