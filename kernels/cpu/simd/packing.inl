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

// Writes four rows of a panel from `count` contiguous columns, and zeros up to its width.
HWY_INLINE void transpose_four_rows(const float* from, Index column_stride, Index count, Index width, float* to) {
  const hn::Full128<float> four;
  for (Index j = 0; j < width; j += 4, to += 4) {
    const auto column = [&](Index i) HWY_ATTR {
      return j + i < count ? hn::LoadU(four, from + (j + i) * column_stride) : hn::Zero(four);
    };
    const auto left_top = hn::InterleaveLower(four, column(0), column(1));
    const auto left_bottom = hn::InterleaveUpper(four, column(0), column(1));
    const auto right_top = hn::InterleaveLower(four, column(2), column(3));
    const auto right_bottom = hn::InterleaveUpper(four, column(2), column(3));
    hn::StoreU(hn::ConcatLowerLower(four, right_top, left_top), four, to);
    hn::StoreU(hn::ConcatUpperUpper(four, right_top, left_top), four, to + width);
    hn::StoreU(hn::ConcatLowerLower(four, right_bottom, left_bottom), four, to + 2 * width);
    hn::StoreU(hn::ConcatUpperUpper(four, right_bottom, left_bottom), four, to + 3 * width);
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
      for (; weights.depth_stride == 1 && k + 4 <= depth; k += 4, from += 4, to += 4 * width) {
        // With constant sizes, a whole panel's loop has no bounds to check.
        count == panel ? transpose_four_rows(from, weights.column_stride, panel, panel, to)
                       : transpose_four_rows(from, weights.column_stride, count, width, to);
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
