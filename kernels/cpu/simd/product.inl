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

void pack(const Weights& weights, float* to) {
  const Index block = block_depth_of(weights.depth);
  for (Index first = 0; first < weights.depth; first += block) {
    const Index depth = std::min(block, weights.depth - first);
    for (Index column = 0; column < weights.columns; column += panel) {
      const Index count = std::min(panel, weights.columns - column);
      const Index width = round_up(count, lanes);
      const float* from = weights.data + first * weights.depth_stride + column * weights.column_stride;
      for (Index k = 0; k < depth; ++k, from += weights.depth_stride, to += width) {
        if (weights.column_stride == 1) {
          for (Index j = 0; j < count; j += lanes) store(load(from + j, count - j), to + j);
        } else {
          for (Index j = 0; j < count; ++j) to[j] = from[j * weights.column_stride];
          std::fill(to + count, to + width, 0.0F);
        }
      }
      if (weights.column_scales == nullptr) continue;
      for (Index j = 0; j < count; j += lanes) {
        const Vector scale = load(weights.column_scales + column + j, count - j);
        for (float* row = to - depth * width; row != to; row += width) store(hn::Mul(load(row + j), scale), row + j);
      }
    }
  }
}

struct Tile {
  const float* a;
  Index a_stride;
  const float* b;
  Index depth;
  float* c;
  Index c_stride;
  Index columns;
  const float* bias;
  const float* addend;
  Index addend_stride;
  const Clamp* clamp;
  std::uintptr_t ahead;  // Weights to fetch meanwhile, `ahead_step` bytes for each step in depth.
  Index ahead_step;
};

template <int Rows, int Vectors, bool Whole>
HWY_INLINE void store_tile(Vector (&sums)[Rows][Vectors], const Tile& tile) {
  const auto count = [&](int v) { return Whole || v + 1 < Vectors ? lanes : tile.columns - v * lanes; };
  const auto each = [&](const auto& work) HWY_ATTR __attribute__((always_inline)) {
    TANDEM_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      TANDEM_UNROLLED
      for (int v = 0; v < Vectors; ++v) work(sums[r][v], r, v);
    }
  };
  // The bias comes after the products, since sums that began with a large one would lose their small terms.
  if (const float* bias = tile.bias) {
    each([&](Vector& sum, int, int v) HWY_ATTR { sum = hn::Add(sum, load(bias + v * lanes, count(v))); });
  }
  if (const float* addend = tile.addend) {
    each([&](Vector& sum, int r, int v)
             HWY_ATTR { sum = hn::Add(sum, load(addend + r * tile.addend_stride + v * lanes, count(v))); });
  }
  if (tile.clamp != nullptr) each([&](Vector& sum, int, int) HWY_ATTR { sum = clamped(sum, *tile.clamp); });
  float* const c = tile.c;
  const Index c_stride = tile.c_stride;
  each([&](Vector& sum, int r, int v) HWY_ATTR { store(sum, c + r * c_stride + v * lanes, count(v)); });
}

template <int Rows, int Vectors, bool Whole>
HWY_NOINLINE HWY_FLATTEN void multiply_tile(const Tile& tile) {
  Vector sums[Rows][Vectors];
  const float* rows[Rows];
  TANDEM_UNROLLED
  for (int r = 0; r < Rows; ++r) {
    TANDEM_UNROLLED
    for (Vector& sum : sums[r]) sum = all(0);
    rows[r] = tile.a + r * tile.a_stride;
    __builtin_prefetch(tile.c + r * tile.c_stride, 1);
    if (tile.addend != nullptr) __builtin_prefetch(tile.addend + r * tile.addend_stride);
  }

  const float* b = tile.b;
  std::uintptr_t ahead = tile.ahead;
  const Index ahead_step = tile.ahead_step;
  const Index depth = tile.depth;
  _Pragma("GCC unroll 2") for (Index k = 0; k < depth; ++k) {
    __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);  // NOLINT(performance-no-int-to-ptr)
    Vector weights[Vectors];
    TANDEM_UNROLLED
    for (int v = 0; v < Vectors; ++v) weights[v] = load(b + v * lanes);
    TANDEM_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      const Vector x = all(rows[r][k]);
      TANDEM_UNROLLED
      for (int v = 0; v < Vectors; ++v) sums[r][v] = hn::MulAdd(x, weights[v], sums[r][v]);
    }
    b += Vectors * lanes;
    ahead += ahead_step;
  }
  store_tile<Rows, Vectors, Whole>(sums, tile);
}

using TileFunction = void (*)(const Tile&);

template <int Vectors, bool Whole>
constexpr std::array<TileFunction, tile_rows> tiles_of_width = {
    multiply_tile<1, Vectors, Whole>, multiply_tile<2, Vectors, Whole>, multiply_tile<3, Vectors, Whole>,
    multiply_tile<4, Vectors, Whole>, multiply_tile<5, Vectors, Whole>, multiply_tile<6, Vectors, Whole>};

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
  explicit RowTiles(Index rows) : count(divide_up(rows, tile_rows)), height(rows / count), higher(rows % count) {}
  Index count;
  Index height;
  Index higher;  // This many have one row more.
};

void multiply_panel(Tile tile, const RowTiles& tiles) {
  const auto& functions = tiles_for(tile.columns);
  for (Index index = 0; index < tiles.count; ++index) {
    const Index rows = tiles.height + (index < tiles.higher ? 1 : 0);
    functions[rows - 1](tile);
    tile.a += rows * tile.a_stride;
    tile.c += rows * tile.c_stride;
    if (tile.addend != nullptr) tile.addend += rows * tile.addend_stride;
    tile.ahead += tile.depth * tile.ahead_step;
  }
}

void multiply_rows(const Product& product, Index first_row, Index rows) {
  const Finish& finish = product.finish;
  const Clamp clamp(finish.activation);
  const RowTiles tiles(rows);
  const Index block = block_depth_of(product.depth);
  const Index padded = round_up(product.columns, lanes);
  const Index ahead_step = divide_up(panel * Index{sizeof(float)}, tiles.count);
  for (Index k = 0; k < product.depth; k += block) {
    const Index depth = std::min(block, product.depth - k);
    const bool last = k + depth == product.depth;
    const float* next_block = !last                       ? product.b + (k + depth) * padded
                              : product.next_b != nullptr ? product.next_b
                                                          : product.b;
    for (Index column = product.first_column; column < product.end_column; column += panel) {
      const float* b = product.b + k * padded + column * depth;
      const float* ahead =
          column + panel < product.end_column
              ? b + panel * depth
              : next_block + product.first_column * std::min(depth, last ? depth : product.depth - k - depth);
      float* c = product.c + first_row * product.c_stride + column;
      const Index columns = std::min(panel, product.end_column - column);
      Tile tile{product.a + first_row * product.a_stride + k,
                product.a_stride,
                b,
                depth,
                c,
                product.c_stride,
                columns,
                nullptr,
                c,
                product.c_stride,
                last && clamp.applies ? &clamp : nullptr,
                reinterpret_cast<std::uintptr_t>(ahead),
                ahead_step};
      if (last && finish.bias != nullptr) tile.bias = finish.bias + column;
      if (k == 0) {
        tile.addend =
            finish.residual != nullptr ? finish.residual + first_row * finish.residual_stride + column : nullptr;
        tile.addend_stride = finish.residual_stride;
      }
      multiply_panel(tile, tiles);
      if (last && clamp.other != nullptr) activate_rows(*clamp.other, c, product.c_stride, rows, columns);
    }
  }
}

// Weights that stay in the cache are passed by a few rows at a time, so that the result is written in order.
void multiply(const Product& product) {
  const bool cached = product.depth * (product.end_column - product.first_column) <= cached_weight_floats;
  const Index most_rows = cached ? 5 * tile_rows : row_block_floats / block_depth_of(product.depth);
  const Index block = round_up(divide_up(product.rows, divide_up(product.rows, most_rows)), tile_rows);
  for (Index row = 0; row < product.rows; row += block)
    multiply_rows(product, row, std::min(block, product.rows - row));
}
