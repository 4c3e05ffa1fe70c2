// Matrix products. Weights are packed in blocks of depth, each of them in panels of columns, each of those row by row.
// The last panel is only as many vectors wide as it needs. A tile of sums stays in registers over a block's depth.

constexpr int tile_rows = 6;
constexpr int tile_vectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr Index panel = tile_vectors * lanes;

// A block of rows of `a` stays in the second-level cache while the panels pass it.
constexpr Index most_block_depth = 512;
constexpr Index row_block_floats = 56 << 10;
constexpr Index cached_weight_floats = 48 << 10;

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

// What the tiles of one panel and one block of depth share. Rows count from the product's first.
struct Panel {
  std::span<const Strip> a;
  const float* b;
  float* c;
  Index c_stride;
  Index columns;
  const float* bias;
  const float* addend;
  Index addend_stride;
  float low;
  float high;
  std::uintptr_t ahead;  // Weights to fetch meanwhile, `ahead_step` bytes for each step in depth.
  Index ahead_step;
  const std::uint16_t* halves;  // The weights in 16 bits, for a tile that widens them into `b`.
};

template <int Rows, int Vectors, bool Whole>
HWY_INLINE void store_tile(Vector (&sums)[Rows][Vectors], const Panel& panel, Index row) {
  const auto count = [&](int v) { return Whole || v + 1 < Vectors ? lanes : panel.columns - v * lanes; };
  const auto each = [&](const auto& work) HWY_ATTR __attribute__((always_inline)) {
    TANDEM_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      TANDEM_UNROLLED
      for (int v = 0; v < Vectors; ++v) work(sums[r][v], r, v);
    }
  };
  // The bias comes after the products, since sums that began with a large one would lose their small terms.
  if (const float* bias = panel.bias) {
    each([&](Vector& sum, int, int v) HWY_ATTR { sum = hn::Add(sum, load(bias + v * lanes, count(v))); });
  }
  if (panel.addend != nullptr) {
    const float* addend = panel.addend + row * panel.addend_stride;
    each([&](Vector& sum, int r, int v)
             HWY_ATTR { sum = hn::Add(sum, load(addend + r * panel.addend_stride + v * lanes, count(v))); });
  }
  if (panel.low != -INFINITY) each([&](Vector& sum, int, int) HWY_ATTR { sum = at_least(sum, panel.low); });
  if (panel.high != INFINITY) each([&](Vector& sum, int, int) HWY_ATTR { sum = at_most(sum, panel.high); });
  const Index c_stride = panel.c_stride;
  float* const c = panel.c + row * c_stride;
  each([&](Vector& sum, int r, int v) HWY_ATTR { store(sum, c + r * c_stride + v * lanes, count(v)); });
}

template <int Rows, int Vectors, bool Whole, class Weight = float>
HWY_NOINLINE HWY_FLATTEN void multiply_tiles(Panel& panel, Index row, Index end_row) {
  std::uintptr_t ahead = panel.ahead;
  const Index ahead_step = panel.ahead_step;
  for (; row < end_row; row += Rows) {
    Vector sums[Rows][Vectors];
    TANDEM_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      TANDEM_UNROLLED
      for (Vector& sum : sums[r]) sum = all(0);
      __builtin_prefetch(panel.c + (row + r) * panel.c_stride, 1);
      if (panel.addend != nullptr) __builtin_prefetch(panel.addend + (row + r) * panel.addend_stride);
    }
    const float* b = panel.b;
    const std::uint16_t* halves = panel.halves;
    for (const Strip& strip : panel.a) {
      const Index stride = strip.stride;
      const float* a = strip.data + row * stride;
      const float* const end = a + strip.depth;
      _Pragma("GCC unroll 2") for (; a != end; ++a, b += Vectors * lanes, ahead += ahead_step) {
        __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);  // NOLINT(performance-no-int-to-ptr)
        Vector weights[Vectors];
        TANDEM_UNROLLED
        for (int v = 0; v < Vectors; ++v) {
          if constexpr (std::is_same_v<Weight, float>) {
            weights[v] = load(b + v * lanes);
          } else {
            weights[v] = load_widened<Weight>(halves);
            store(weights[v], const_cast<float*>(b) + v * lanes);
            halves += lanes;
          }
        }
        TANDEM_UNROLLED
        for (int r = 0; r < Rows; ++r) {
          const Vector x = all(a[r * stride]);
          TANDEM_UNROLLED
          for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::MulAdd(x, weights[v], sums[r][v]);
        }
      }
    }
    store_tile<Rows, Vectors, Whole>(sums, panel, row);
  }
  panel.ahead = ahead;
}

// One row waits only for memory, which serves several streams at once faster than one, and needs no hints for them.
constexpr int row_panels = 4;

// The row times `row_panels` whole panels, of which `first` is the first.
template <class Weight>
HWY_NOINLINE HWY_FLATTEN void multiply_row(Panel first, Index row, Index depth) {
  Vector sums[row_panels][1][tile_vectors];
  TANDEM_UNROLLED
  for (int i = 0; i < row_panels * tile_vectors; ++i) sums[i / tile_vectors][0][i % tile_vectors] = all(0);
  Index at = 0;
  for (const Strip& strip : first.a) {
    for (const float x : std::span(strip.data + row * strip.stride, strip.depth)) {
      TANDEM_UNROLLED
      for (int i = 0; i < row_panels * tile_vectors; ++i) {
        Vector& sum = sums[i / tile_vectors][0][i % tile_vectors];
        const Index own = at + i / tile_vectors * panel * depth + i % tile_vectors * lanes;
        if constexpr (std::is_same_v<Weight, float>) {
          sum = hn::MulAdd(all(x), load(first.b + own), sum);
        } else {
          sum = hn::MulAdd(all(x), load_widened<Weight>(first.halves + own), sum);
        }
      }
      at += panel;
    }
  }
  TANDEM_UNROLLED
  for (auto& tile : sums) {
    store_tile<1, tile_vectors, true>(tile, first, row);
    first.c += panel;
    if (first.bias != nullptr) first.bias += panel;
    if (first.addend != nullptr) first.addend += panel;
  }
}

using TileFunction = void (*)(Panel&, Index row, Index end_row);

template <int Vectors, bool Whole, class Weight = float>
constexpr std::array<TileFunction, tile_rows> tiles_of_width = {
    multiply_tiles<1, Vectors, Whole, Weight>, multiply_tiles<2, Vectors, Whole, Weight>,
    multiply_tiles<3, Vectors, Whole, Weight>, multiply_tiles<4, Vectors, Whole, Weight>,
    multiply_tiles<5, Vectors, Whole, Weight>, multiply_tiles<6, Vectors, Whole, Weight>};

// Indexed by the number of rows, less one.
template <int Vectors = tile_vectors>
const std::array<TileFunction, tile_rows>& tiles_for(Index columns) {
  if (columns == panel) return tiles_of_width<tile_vectors, true>;
  if constexpr (Vectors > 1) {
    if (columns <= (Vectors - 1) * lanes) return tiles_for<Vectors - 1>(columns);
  }
  return tiles_of_width<Vectors, false>;
}

// Rows in tiles of nearly equal heights, since a low one leaves the multipliers waiting.
struct RowTiles {
  RowTiles(Index first_row, Index rows)
      : count(divide_up(rows, tile_rows)),
        height(rows / count),
        first(first_row),
        first_low(first + rows % count * (height + 1)),
        end(first + rows) {}
  Index count;
  Index height;
  Index first;
  Index first_low;  // Tiles before this row have one row more.
  Index end;
};

// The parts of the strips that lie within `depth` columns from `first`.
std::span<const Strip> cut(std::span<const Strip> strips, Index first, Index depth, Strip* parts) {
  Strip* part = parts;
  for (const Strip& strip : strips) {
    const Index begin = std::max<Index>(first, 0);
    const Index end = std::min(first + depth, strip.depth);
    if (begin < end) *part++ = {strip.data + begin, strip.stride, end - begin};
    first -= strip.depth;
  }
  return {parts, part};
}

// Fills `work.b` from 16-bit weights, and returns the first row that is still to do. For a whole panel the first tile
// does so as it goes, which hides the time.
template <class Half>
Index widen_for_tiles(Panel& work, Index depth, const RowTiles& tiles) {
  if (work.columns < panel) {
    widen_panel<Half>(work.halves, depth * round_up(work.columns, lanes), const_cast<float*>(work.b));
    return tiles.first;
  }
  const Index height = tiles.first_low > tiles.first ? tiles.height + 1 : tiles.height;
  tiles_of_width<tile_vectors, true, Half>[height - 1](work, tiles.first, tiles.first + height);
  return tiles.first + height;
}

void multiply_rows(const Product& product, Index whole_depth, Index block, const RowTiles& tiles) {
  const Finish& finish = product.finish;
  const Clamp clamp(finish.activation);
  const bool widens = product.b_type != DType::float32;
  const auto widen =
      product.b_type == DType::float16 ? widen_for_tiles<hwy::float16_t> : widen_for_tiles<hwy::bfloat16_t>;
  const auto multiply_lone_row = !widens                            ? multiply_row<float>
                                 : product.b_type == DType::float16 ? multiply_row<hwy::float16_t>
                                                                    : multiply_row<hwy::bfloat16_t>;
  alignas(64) float widened[most_block_depth * panel];
  const Index element = widens ? sizeof(std::uint16_t) : sizeof(float);
  const auto* const b = static_cast<const std::byte*>(product.b);
  const Index padded = round_up(product.columns, lanes);
  const Index ahead_step = divide_up(panel * element, tiles.count);
  for (Index k = 0; k < whole_depth; k += block) {
    const Index depth = std::min(block, whole_depth - k);
    const bool last = k + depth == whole_depth;
    const std::byte* next_block = !last                       ? b + (k + depth) * padded * element
                                  : product.next_b != nullptr ? static_cast<const std::byte*>(product.next_b)
                                                              : b;
    next_block += product.first_column * std::min(depth, last ? depth : whole_depth - k - depth) * element;
    Strip parts[most_strips];
    Panel work{.a = depth == whole_depth ? product.a : cut(product.a, k, depth, parts),
               .c_stride = product.c_stride,
               .addend_stride = k == 0 ? finish.residual_stride : product.c_stride,
               .low = last && clamp.applies ? clamp.low : -INFINITY,
               .high = last ? clamp.high : INFINITY,
               .ahead_step = ahead_step};
    const float* addend = k == 0 ? finish.residual : product.c;
    for (Index column = product.first_column; column < product.end_column; column += work.columns) {
      const std::byte* weights = b + (k * padded + column * depth) * element;
      work.c = product.c + column;
      work.columns = std::min(panel, product.end_column - column);
      work.halves = reinterpret_cast<const std::uint16_t*>(weights);
      work.b = widens ? widened : reinterpret_cast<const float*>(weights);
      work.bias = last && finish.bias != nullptr ? finish.bias + column : nullptr;
      work.addend = addend != nullptr ? addend + column : nullptr;
      work.ahead = reinterpret_cast<std::uintptr_t>(
          column + panel < product.end_column ? weights + panel * depth * element : next_block);
      if (tiles.end - tiles.first == 1 && column + row_panels * panel <= product.end_column) {
        multiply_lone_row(work, tiles.first, depth);
        work.columns = row_panels * panel;
      } else {
        const auto& functions = tiles_for(work.columns);
        const Index row = widens ? widen(work, depth, tiles) : tiles.first;
        if (tiles.first_low > row) functions[tiles.height](work, row, tiles.first_low);
        functions[tiles.height - 1](work, std::max(row, tiles.first_low), tiles.end);
      }
      if (last && clamp.other != nullptr) {
        activate_rows(*clamp.other, work.c + tiles.first * work.c_stride, work.c_stride, tiles.end - tiles.first,
                      work.columns);
      }
      for (Index row = tiles.first; last && finish.factor != nullptr && row < tiles.end; ++row)
        scale_row(work.c + row * work.c_stride, finish.factor + row * work.c_stride + column, work.columns);
    }
  }
}

// Weights that stay in the cache are passed by a few rows at a time, so that the result is written in order.
void multiply(const Product& product) {
  Index depth = 0;
  for (const Strip& strip : product.a) depth += strip.depth;
  const Index block_depth = block_depth_of(depth);
  const bool cached =
      product.b_type == DType::float32 && depth * (product.end_column - product.first_column) <= cached_weight_floats;
  const Index most_rows = cached ? 10 * tile_rows : row_block_floats / block_depth;
  const Index block = round_up(divide_up(product.rows, divide_up(product.rows, most_rows)), tile_rows);
  for (Index row = 0; row < product.rows; row += block) {
    multiply_rows(product, depth, block_depth, RowTiles(row, std::min(block, product.rows - row)));
  }
}
