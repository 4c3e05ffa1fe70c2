// Weights are packed in blocks of depth, each of them in panels of columns, each of those row by row. The last panel is
// only as many vectors wide as it needs.

constexpr int tile_rows = 6;
constexpr int tile_vectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr Index panel = tile_vectors * lanes;

constexpr Index most_block_depth = 512;

Index block_depth_of(Index depth) { return divide_up(depth, divide_up(depth, most_block_depth)); }

// Where a panel of one block of depth lies, in elements, and the part of the matrix that it holds.
struct PanelPlace {
  Index offset;
  Index first;
  Index depth;
  Index column;
  Index count;
  Index width;
};

template <class Visit>
HWY_INLINE void for_each_panel(Index whole_depth, Index columns, Index first_column, Index end_column,
                               const Visit& visit) {
  const Index block = block_depth_of(whole_depth);
  for (Index first = 0; first < whole_depth; first += block) {
    const Index depth = std::min(block, whole_depth - first);
    for (Index column = first_column; column < end_column; column += panel) {
      const Index count = std::min(panel, columns - column);
      visit(PanelPlace{first * round_up(columns, lanes) + column * depth, first, depth, column, count,
                       round_up(count, lanes)});
    }
  }
}

// Transposes a square of vectors, by interleaving its upper and lower halves again and again.
HWY_INLINE Several<lanes> transposed(Several<lanes> rows) {
  TANDEM_UNROLLED
  for (Index done = 1; done < lanes; done *= 2) {
    rows = each_of<lanes>([&](Index i) HWY_ATTR {
      const Vector upper = rows[i / 2];
      const Vector lower = rows[(i + lanes) / 2];
      return i % 2 == 0 ? hn::InterleaveWholeLower(floats, upper, lower)
                        : hn::InterleaveWholeUpper(floats, upper, lower);
    });
  }
  return rows;
}

// Writes `depth` rows of a panel from `count` contiguous columns, and zeros up to its width. `depth` is whole vectors.
HWY_FLATTEN void transpose_columns(const float* from, Index column_stride, Index depth, Index count, Index width,
                                   float* to) {
  for (Index j = 0; j < width; j += lanes) {
    for (Index k = 0; k < depth; k += lanes) {
      const auto rows = transposed(each_of<lanes>(
          [&](Index i) HWY_ATTR { return j + i < count ? load(from + (j + i) * column_stride + k) : all(0); }));
      TANDEM_UNROLLED
      for (Index i = 0; i < lanes; ++i) store(rows[i], to + (k + i) * width + j);
    }
  }
}

template <class T>
void pack(const Matrix<T>& weights, T* packed) {
  for_each_panel(weights.depth, weights.columns, 0, weights.columns, [&](const PanelPlace& place) HWY_ATTR {
    const auto [offset, first, depth, column, count, width] = place;
    const T* from = weights.data + first * weights.depth_stride + column * weights.column_stride;
    T* to = packed + offset;
    Index k = 0;
    if constexpr (std::is_same_v<T, float>) {
      if (weights.depth_stride == 1) {
        k = depth / lanes * lanes;
        transpose_columns(from, weights.column_stride, k, count, width, to);
        from += k;
        to += k * width;
      }
      for (; weights.column_stride == 1 && k < depth; ++k, from += weights.depth_stride, to += width) {
        for (Index j = 0; j < count; j += lanes) store(load(from + j, count - j), to + j);
      }
    }
    for (; k < depth; ++k, from += weights.depth_stride, to += width) {
      if (weights.column_stride == 1 && count == panel) {
        std::memcpy(to, from, panel * sizeof(T));
      } else {
        for (Index j = 0; j < count; ++j) to[j] = from[j * weights.column_stride];
        std::fill(to + count, to + width, T{0});
      }
    }
    if constexpr (std::is_same_v<T, float>) {
      for (Index j = 0; j < count && weights.column_scales != nullptr; j += lanes) {
        const Vector scale = load(weights.column_scales + column + j, count - j);
        for (float* row = packed + offset; row != to; row += width) store(hn::Mul(load(row + j), scale), row + j);
      }
    }
  });
}

template <int Count>
HWY_FLATTEN void interleave_some(const Strip* given, Index rows, float* to) {
  Strip strips[Count];
  std::copy_n(given, Count, strips);
  const Index depth = strips[0].depth;
  for (Index row = 0; row < rows; ++row, to += Count * depth) {
    for (Index next = 0; next < depth; next += lanes) {
      const Index k = overlapping(next, depth);
      const auto x =
          each_of<Count>([&](Index i) HWY_ATTR { return load(strips[i].data + row * strips[i].stride + k); });
      if constexpr (Count == 1) store(x[0], to + k);
      if constexpr (Count == 2) hn::StoreInterleaved2(x[0], x[1], floats, to + 2 * k);
      if constexpr (Count == 3) hn::StoreInterleaved3(x[0], x[1], x[2], floats, to + 3 * k);
      if constexpr (Count == 4) hn::StoreInterleaved4(x[0], x[1], x[2], x[3], floats, to + 4 * k);
    }
  }
}

void interleave(std::span<const Strip> strips, Index rows, float* to) {
  constexpr std::array loops{interleave_some<1>, interleave_some<2>, interleave_some<3>,
                             interleave_some<most_interleaved>};
  loops[strips.size() - 1](strips.data(), rows, to);
}

// A sum that is within its terms' rounding of zero becomes zero.
void combine_panel(std::span<const Term> terms, Index depth, Index columns, Index column, float* to) {
  for_each_panel(depth, columns, column, column + 1, [&](const PanelPlace& place) HWY_ATTR {
    for (Index i = place.offset; i < place.offset + place.depth * place.width; i += lanes, to += lanes) {
      Vector sum = all(0);
      Vector magnitude = all(0);
      for (const Term& term : terms) {
        const Vector part = hn::Mul(load(term.packed + i), all(term.factor));
        sum = hn::Add(sum, part);
        magnitude = hn::Add(magnitude, hn::Abs(part));
      }
      store(hn::IfThenZeroElse(hn::Lt(hn::Abs(sum), hn::Mul(magnitude, all(0x1p-21F))), sum), to);
    }
  });
}

// `count` is whole vectors.
template <class Half>
void widen_panel(const std::uint16_t* from, Index count, float* to) {
  for (Index i = 0; i < count; i += lanes) store(load_widened<Half>(from + i), to + i);
}
