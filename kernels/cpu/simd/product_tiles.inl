// Some rows times a panel. A tile of sums stays in registers over a block's depth.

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

// Into the second-level cache. The address may lie past the end of the memory.
HWY_INLINE void fetch_weights(std::uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
}

// Calls visit(r, row) for some rows. Stepping from one to the next takes fewer instructions than GCC would find.
template <int Rows, class T, class Visit>
HWY_INLINE void for_each_row(T* row, Index stride, const Visit& visit) {
  TANDEM_UNROLLED
  for (int r = 0; r < Rows; ++r, row += stride) {
    asm("" : "+r"(row));
    visit(r, row);
  }
}

template <int Rows, int Vectors, bool Whole>
HWY_INLINE void store_tile(Vector (*sums)[Vectors], const Panel& panel, Index row) {
  const auto count = [&](int v) { return Whole || v + 1 < Vectors ? lanes : panel.columns - v * lanes; };
  // The bias comes after the products, since sums that began with a large one would lose their small terms.
  if (const float* bias = panel.bias) {
    TANDEM_UNROLLED
    for (int i = 0; i < Rows * Vectors; ++i) {
      Vector& sum = sums[i / Vectors][i % Vectors];
      sum = hn::Add(sum, load(bias + i % Vectors * lanes, count(i % Vectors)));
    }
  }
  if (panel.addend != nullptr) {
    for_each_row<Rows>(panel.addend + row * panel.addend_stride, panel.addend_stride,
                       [&](int r, const float* addend) HWY_ATTR {
                         TANDEM_UNROLLED
                         for (int v = 0; v < Vectors; ++v)
                           sums[r][v] = hn::Add(sums[r][v], load(addend + v * lanes, count(v)));
                       });
  }
  const float low = panel.low;
  const float high = panel.high;
  const auto store_all = [&](const auto& clamp) HWY_ATTR {
    for_each_row<Rows>(panel.c + row * panel.c_stride, panel.c_stride, [&](int r, float* c) HWY_ATTR {
      TANDEM_UNROLLED
      for (int v = 0; v < Vectors; ++v) store(clamp(sums[r][v]), c + v * lanes, count(v));
    });
  };
  if (high != INFINITY) return store_all([&](Vector x) HWY_ATTR { return at_most(at_least(x, low), high); });
  if (low != -INFINITY) return store_all([&](Vector x) HWY_ATTR { return at_least(x, low); });
  store_all([](Vector x) HWY_ATTR { return x; });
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
    }
    const auto fetch = [](int, const float* first) { __builtin_prefetch(first); };
    for_each_row<Rows>(panel.c + row * panel.c_stride, panel.c_stride, fetch);
    if (panel.addend != nullptr)
      for_each_row<Rows>(panel.addend + row * panel.addend_stride, panel.addend_stride, fetch);
    const float* b = panel.b;
    const std::uint16_t* halves = panel.halves;
    for (const Strip& strip : panel.a) {
      const Index stride = strip.stride;
      const float* a = strip.data + row * stride;
      const float* const end = a + strip.depth;
      _Pragma("GCC unroll 2") for (; a != end; ++a, b += Vectors * lanes, ahead += ahead_step) {
        fetch_weights(ahead);
        // A few tiles must fetch several lines each for a wide panel.
        if (Vectors * lanes > 32) fetch_weights(ahead + ahead_step / 2);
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
