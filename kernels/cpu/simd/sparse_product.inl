// Products that skip the zeros of their rows, of which a ReLU leaves many. They take the weights as dense ones do.
// No two rows share a load of weights, so a slab of those stays in the first-level cache while the rows pass it.

constexpr int slab_vectors = 12;
constexpr Index most_slab_depth = 64;
constexpr Index least_slab_depth = 32;
constexpr Index most_sparse_rows = 112;

// NaN is not zero.
HWY_INLINE std::uint64_t nonzero_bits(const float* row, Index length) {
  std::uint64_t bits = 0;
  along_row(length, [&](Index i, Index count) HWY_ATTR {
    bits |= hn::BitsFromMask(floats, hn::Not(hn::Eq(load(row + i, count), all(0)))) << i;
  });
  return bits;
}

// The part of some rows that meets one slab, with a bit for each element that is not zero.
struct Stretch {
  const float* a;
  Index stride;
  Index depth;
  std::uint64_t bits[most_sparse_rows];
  std::uint64_t any_bits;  // Of any of the rows.

  std::uint64_t all_bits() const { return ~std::uint64_t{0} >> (64 - depth); }
};

// Some rows of neighbouring panels, of which the last may be narrow.
struct Slab {
  const float* panels[slab_vectors / tile_vectors];
  bool is_finite;
};

// `rows` rows from `row` on. `width` is whole vectors. 16-bit weights are widened into `room`. Unless they are known to
// be finite, all of them are read to find out.
template <class Weight, class Stored>
HWY_INLINE Slab load_slab(const Stored* first, Index depth, Index width, Index row, Index rows, bool is_finite,
                          float* room) {
  Slab slab;
  auto zeros = each_of<tile_vectors>([](Index) HWY_ATTR { return all(0); });  // Unless a weight is not finite.
  for (Index column = 0; column < width; column += panel) {
    const Index own = std::min(panel, width - column);
    const Stored* const from = first + column * depth + row * own;
    const float*& weights = slab.panels[column / panel];
    if constexpr (std::is_same_v<Weight, float>) {
      weights = from;
    } else {
      widen_panel<Weight>(from, rows * own, room + column * rows);
      weights = room + column * rows;
    }
    if (is_finite) continue;
    Index i = 0;
    for (; i + panel <= rows * own; i += panel) {
      zeros = each_of<tile_vectors>(
          [&](Index v) HWY_ATTR { return hn::MulAdd(load(weights + i + v * lanes), all(0), zeros[v]); });
    }
    for (; i < rows * own; i += lanes) zeros[0] = hn::MulAdd(load(weights + i), all(0), zeros[0]);
  }
  slab.is_finite = std::ranges::all_of(zeros, [](Vector x) HWY_ATTR { return hn::AllFalse(floats, hn::IsNaN(x)); });
  return slab;
}

// Some rows against a slab.
struct SlabPass {
  const Stretch* stretch;
  Slab slab;
  Index first_row;
  Index rows;
  float* carried;  // The sums from one slab to the next.
  bool is_first;
  bool is_last;
  std::uintptr_t ahead;  // The weights to fetch meanwhile: some rows of panels that are `panel_bytes` apart.
  std::uint64_t ahead_rows;
  Index row_bytes;
  Index panel_bytes;
};

template <int Vectors>
HWY_NOINLINE HWY_FLATTEN void multiply_slab(const SlabPass& given, const Panel& result) {
  constexpr Index line = 64;
  constexpr int panels = divide_up(Vectors, tile_vectors);
  const SlabPass pass = given;
  std::uint64_t to_fetch = pass.ahead_rows;
  const Index fetches_per_row = divide_up(std::popcount(to_fetch), pass.rows);
  // Zero times infinity is NaN.
  const std::uint64_t kept = pass.slab.is_finite ? 0 : pass.stretch->all_bits();
  const float* a = pass.stretch->a;
  float* carried = pass.carried;
  for (Index row = 0; row < pass.rows; ++row, a += pass.stretch->stride, carried += Vectors * lanes) {
    for (Index left = fetches_per_row; left > 0 && to_fetch != 0; --left, to_fetch &= to_fetch - 1) {
      const std::uintptr_t weights = pass.ahead + hwy::Num0BitsBelowLS1Bit_Nonzero64(to_fetch) * pass.row_bytes;
      for (Index i = 0; i < pass.row_bytes; i += line) {
        TANDEM_UNROLLED
        for (int p = 0; p < panels; ++p) fetch_weights(weights + p * pass.panel_bytes + i);
      }
    }
    const std::uint64_t counted = pass.stretch->bits[row] | kept;
    if (counted == 0 && !pass.is_first && !pass.is_last) continue;
    TANDEM_UNROLLED
    for (Index i = 0; i < Vectors * lanes; i += line / sizeof(float)) {
      if (!pass.is_last) break;
      __builtin_prefetch(result.c + (pass.first_row + row) * result.c_stride + i, 1);
      if (result.addend != nullptr)
        __builtin_prefetch(result.addend + (pass.first_row + row) * result.addend_stride + i);
    }
    Vector sums[1][Vectors];
    TANDEM_UNROLLED
    for (int v = 0; v < Vectors; ++v) sums[0][v] = pass.is_first ? all(0) : load(carried + v * lanes);
    for (std::uint64_t bits = counted; bits != 0; bits &= bits - 1) {
      const std::size_t k = hwy::Num0BitsBelowLS1Bit_Nonzero64(bits);
      const Vector x = all(a[k]);
      TANDEM_UNROLLED
      for (int p = 0; p < panels; ++p) {
        const int vectors = std::min(tile_vectors, Vectors - p * tile_vectors);
        const float* weights = pass.slab.panels[p] + k * vectors * lanes;
        asm("" : "+r"(weights));  // An address with an index would take Intel's processors a step of its own.
        TANDEM_UNROLLED
        for (int v = p * tile_vectors; v < p * tile_vectors + vectors; ++v, weights += lanes)
          sums[0][v] = hn::MulAdd(x, load(weights), sums[0][v]);
      }
    }
    if (pass.is_last) {
      store_tile<1, Vectors, false>(sums, result, pass.first_row + row);
    } else {
      TANDEM_UNROLLED
      for (int v = 0; v < Vectors; ++v) store(sums[0][v], carried + v * lanes);
    }
  }
}

// Narrower slabs have too few sums under way to keep the multipliers busy.
constexpr int least_slab_vectors = 4;

template <int Vectors = slab_vectors>
auto slab_product_for(Index vectors) {
  if constexpr (Vectors > least_slab_vectors) {
    if (vectors < Vectors) return slab_product_for<Vectors - 1>(vectors);
  }
  return multiply_slab<Vectors>;
}

// Cuts some columns into slabs of nearly equal widths, of which the last is among the widest.
struct SlabColumns {
  explicit SlabColumns(Index given) : columns(given), panels(divide_up(given, panel)) {
    static const Index room = std::max<Index>(sysconf(_SC_LEVEL1_DCACHE_SIZE), 32 << 10) * 3 / 4;
    const auto depth_for = [&](Index width) { return room / (width * panel * Index{sizeof(float)}) / lanes * lanes; };
    // Deep slabs spare loads and stores of the sums, but a lone panel is too narrow.
    Index widest = slab_vectors / tile_vectors;
    if (depth_for(widest) < most_slab_depth && panels % 2 == 0) widest = 2;
    count = divide_up(panels, widest);
    depth = std::clamp(depth_for(divide_up(panels, count)), least_slab_depth, most_slab_depth);
  }

  Index start_of(Index slab) const { return std::min(columns, panels * slab / count * panel); }

  Index columns;
  Index panels;
  Index count;
  Index depth;
};

// Judges by a few of the rows. Times are in multiplications of vectors.
bool gains_from_zeros(std::span<const Strip> strips, Index depth, Index first_row, Index rows, Index columns) {
  constexpr Index samples = 3;
  constexpr Index time_of_a_stretch = 80;  // For each row and slab.
  constexpr Index least_time_of_an_element = 8;
  constexpr Index time_to_load = 2;
  if (rows <= tile_rows || columns < least_slab_vectors * lanes) return false;
  const SlabColumns slabs(columns);
  const Index vectors = divide_up(columns, lanes);
  Index time = samples * depth * vectors * time_to_load / std::min(rows, most_sparse_rows);
  const Index time_of_an_element = std::max(vectors + 2 * slabs.count, least_time_of_an_element * slabs.count);
  for (Index sample = 0; sample < samples; ++sample) {
    const Index row = first_row + (2 * sample + 1) * rows / (2 * samples);
    for (const Strip& strip : strips) {
      for (Index k = 0; k < strip.depth; k += slabs.depth) {
        const auto bits = nonzero_bits(strip.data + row * strip.stride + k, std::min(slabs.depth, strip.depth - k));
        time += std::popcount(bits) * time_of_an_element + slabs.count * time_of_a_stretch;
      }
    }
  }
  return time < samples * depth * vectors;
}

HWY_INLINE std::span<const Stretch> find_stretches(std::span<const Strip> strips, Index first_row, Index rows,
                                                   Index slab_depth, Stretch* room) {
  Stretch* end = room;
  for (const Strip& strip : strips) {
    const Index step = round_up(divide_up(strip.depth, divide_up(strip.depth, slab_depth)), lanes);
    for (Index k = 0; k < strip.depth; k += step, ++end) {
      end->a = strip.data + first_row * strip.stride + k;
      end->stride = strip.stride;
      end->depth = std::min(step, strip.depth - k);
      end->any_bits = 0;
    }
  }
  for (Index row = 0; row < rows; ++row) {
    for (Stretch& stretch : std::span(room, end)) {
      const float* const a = stretch.a + row * stretch.stride;
      stretch.bits[row] =
          stretch.depth == most_slab_depth ? nonzero_bits(a, most_slab_depth) : nonzero_bits(a, stretch.depth);
      stretch.any_bits |= stretch.bits[row];
    }
  }
  return {room, end};
}

// Does what the tiles would, for all the columns of `whole`, whose packed weights are `b`.
template <class Weight>
HWY_NOINLINE HWY_FLATTEN void multiply_sparse(const Panel& whole, const void* b, bool is_finite, Index depth,
                                              Index first_row, Index all_rows) {
  using Stored = std::conditional_t<std::is_same_v<Weight, float>, float, std::uint16_t>;
  constexpr Index row_bytes = panel * sizeof(Stored);
  Stretch room[most_block_depth / least_slab_depth + most_strips];
  alignas(64) float widened[std::is_same_v<Weight, float> ? 1 : most_slab_depth * slab_vectors * lanes];
  alignas(64) float carried[most_sparse_rows * slab_vectors * lanes];
  const SlabColumns slabs(whole.columns);
  const Index blocks = divide_up(all_rows, most_sparse_rows);
  for (Index block = 0; block < blocks; ++block) {
    const Index begin = first_row + all_rows * block / blocks;
    const Index rows = first_row + all_rows * (block + 1) / blocks - begin;
    const std::span stretches = find_stretches(whole.a, begin, rows, slabs.depth, room);
    for (Index index = 0; index < slabs.count; ++index) {
      const Index column = slabs.start_of(index);
      Panel result = whole;
      result.columns = slabs.start_of(index + 1) - column;
      result.c += column;
      if (result.bias != nullptr) result.bias += column;
      if (result.addend != nullptr) result.addend += column;
      const Stored* const first = static_cast<const Stored*>(b) + column * depth;
      const Index width = round_up(result.columns, lanes);
      const std::uintptr_t next_slab =
          index + 1 < slabs.count ? reinterpret_cast<std::uintptr_t>(first + width * depth) : whole.ahead;
      Index k = 0;
      for (const Stretch& stretch : stretches) {
        const Slab slab = load_slab<Weight>(first, depth, width, k, stretch.depth, is_finite, widened);
        k += stretch.depth;
        const std::uintptr_t ahead = k == depth ? next_slab : reinterpret_cast<std::uintptr_t>(first + k * panel);
        // Finite weights that meet only zeros are never read. The rows of the next block of depth are not yet known.
        const Stretch& next = k == depth ? stretches.front() : (&stretch)[1];
        const bool is_known = is_finite && std::is_same_v<Weight, float> && (k < depth || index + 1 < slabs.count);
        slab_product_for(width / lanes)({&stretch, slab, begin, rows, carried, k == stretch.depth, k == depth, ahead,
                                         is_known ? next.any_bits : next.all_bits(), row_bytes, depth * row_bytes},
                                        result);
      }
    }
  }
}
