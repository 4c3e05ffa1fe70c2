// Products that skip the zeros of their rows, of which a ReLU leaves many. They take the weights as dense ones do.
// Rows go in pairs, which share the loads of the weights that both need. That is too little reuse for the second-level
// cache, so a slab of weights stays in the first while the rows pass it.

constexpr int slab_vectors = 3 * tile_vectors;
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

// The parts of some rows that meet one slab, with a bit for each element that is not zero.
struct RowParts {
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
  const RowParts* part;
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

constexpr Index line_floats = 64 / sizeof(float);

// Into the first-level cache. The addresses may lie past the end of the memory.
template <Index Count>
HWY_INLINE void fetch_floats(const float* row, Index offset) {
  const std::uintptr_t first = reinterpret_cast<std::uintptr_t>(row) + offset * sizeof(float);
  TANDEM_UNROLLED
  for (Index i = 0; i < Count; i += line_floats)
    __builtin_prefetch(reinterpret_cast<const void*>(first + i * sizeof(float)));  // NOLINT(performance-no-int-to-ptr)
}

// Adds the elements that `bits` names, times their weights, to the sums of the rows from `Top` to `Bottom` of a pair.
template <int Top, int Bottom, int Vectors>
HWY_INLINE void add_elements(const Slab& slab, const float* a, Index stride, std::uint64_t bits,
                             Vector (&sums)[2][Vectors]) {
  for (; bits != 0; bits &= bits - 1) {
    const std::size_t k = hwy::Num0BitsBelowLS1Bit_Nonzero64(bits);
    const Vector x[2] = {all(a[Top * stride + k]), all(a[Bottom * stride + k])};
    TANDEM_UNROLLED
    for (int first = 0; first < Vectors; first += tile_vectors) {
      const int vectors = std::min(tile_vectors, Vectors - first);
      const float* weights = slab.panels[first / tile_vectors] + k * vectors * lanes;
      asm("" : "+r"(weights));  // An address with an index would take Intel's processors a step of its own.
      TANDEM_UNROLLED
      for (int v = first; v < first + vectors; ++v, weights += lanes) {
        Several<1> weight{load(weights)};
        if (Top != Bottom) keep_in_order(weight);  // Or GCC would load it again for the second row.
        TANDEM_UNROLLED
        for (int r = Top; r <= Bottom; ++r) sums[r][v] = hn::MulAdd(x[r], weight[0], sums[r][v]);
      }
    }
  }
}

template <int Vectors>
HWY_NOINLINE HWY_FLATTEN void multiply_slab(const SlabPass& given, const Panel& result) {
  constexpr Index width = Vectors * lanes;
  constexpr int panels = divide_up(Vectors, tile_vectors);
  const SlabPass pass = given;
  const Index stride = pass.part->stride;
  std::uint64_t to_fetch = pass.ahead_rows;
  const Index fetches_per_pair = divide_up(2 * std::popcount(to_fetch), pass.rows);
  // Zero times infinity is NaN.
  const std::uint64_t kept = pass.slab.is_finite ? 0 : pass.part->all_bits();
  for (Index row = 0; row < pass.rows; row += 2) {
    for (Index left = fetches_per_pair; left > 0 && to_fetch != 0; --left, to_fetch &= to_fetch - 1) {
      const std::uintptr_t weights = pass.ahead + hwy::Num0BitsBelowLS1Bit_Nonzero64(to_fetch) * pass.row_bytes;
      for (Index i = 0; i < pass.row_bytes; i += line_floats * sizeof(float)) {
        TANDEM_UNROLLED
        for (int p = 0; p < panels; ++p) fetch_weights(weights + p * pass.panel_bytes + i);
      }
    }
    const bool is_pair = row + 1 < pass.rows;
    const std::uint64_t upper = pass.part->bits[row] | kept;
    const std::uint64_t lower = is_pair ? pass.part->bits[row + 1] | kept : 0;
    if ((upper | lower) == 0 && !pass.is_first && !pass.is_last) continue;
    const float* const a = pass.part->a + row * stride;
    float* const carried = pass.carried + row * width;
    TANDEM_UNROLLED
    for (Index r = 0; r < 2; ++r) {
      fetch_floats<most_slab_depth>(a, (2 + r) * stride);
      if (!pass.is_first || !pass.is_last) fetch_floats<width>(carried, (2 + r) * width);
      if (!pass.is_last) continue;
      fetch_floats<width>(result.c, (pass.first_row + row + r) * result.c_stride);
      if (result.addend != nullptr)
        fetch_floats<width>(result.addend, (pass.first_row + row + r) * result.addend_stride);
    }
    Vector sums[2][Vectors];
    TANDEM_UNROLLED
    for (int i = 0; i < 2 * Vectors; ++i)
      sums[i / Vectors][i % Vectors] = pass.is_first ? all(0) : load(carried + i * lanes);
    add_elements<0, 1>(pass.slab, a, stride, upper & lower, sums);
    add_elements<0, 0>(pass.slab, a, stride, upper & ~lower, sums);
    add_elements<1, 1>(pass.slab, a, stride, lower & ~upper, sums);
    if (!pass.is_last) {
      TANDEM_UNROLLED
      for (int i = 0; i < 2 * Vectors; ++i) store(sums[i / Vectors][i % Vectors], carried + i * lanes);
    } else if (is_pair) {
      store_tile<2, Vectors, false>(sums, result, pass.first_row + row);
    } else {
      store_tile<1, Vectors, false>(sums, result, pass.first_row + row);
    }
  }
}

// Narrower slabs have too few sums under way to keep the multipliers busy.
constexpr int least_slab_vectors = 3;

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
  constexpr Index time_to_load = 2;
  if (rows <= tile_rows || columns < least_slab_vectors * lanes) return false;
  const SlabColumns slabs(columns);
  const Index vectors = divide_up(columns, lanes);
  Index time = samples * depth * vectors * time_to_load / std::min(rows, most_sparse_rows);
  const Index time_of_a_pass = 6 * vectors + 40 * slabs.count;  // For one row's part.
  for (Index sample = 0; sample < samples; ++sample) {
    const Index row = first_row + (2 * sample + 1) * rows / (2 * samples);
    for (const Strip& strip : strips) {
      for (Index k = 0; k < strip.depth; k += slabs.depth) {
        const auto bits = nonzero_bits(strip.data + row * strip.stride + k, std::min(slabs.depth, strip.depth - k));
        time += std::popcount(bits) * (2 * vectors + slabs.count) / 2 + time_of_a_pass;
      }
    }
  }
  return time < samples * depth * vectors;
}

HWY_INLINE std::span<const RowParts> find_parts(std::span<const Strip> strips, Index first_row, Index rows,
                                                Index slab_depth, RowParts* room) {
  RowParts* end = room;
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
    for (RowParts& part : std::span(room, end)) {
      const float* const a = part.a + row * part.stride;
      part.bits[row] = part.depth == most_slab_depth ? nonzero_bits(a, most_slab_depth) : nonzero_bits(a, part.depth);
      part.any_bits |= part.bits[row];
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
  RowParts room[most_block_depth / least_slab_depth + most_strips];
  alignas(64) float widened[std::is_same_v<Weight, float> ? 1 : most_slab_depth * slab_vectors * lanes];
  alignas(64) float carried[most_sparse_rows * slab_vectors * lanes];
  const SlabColumns slabs(whole.columns);
  const Index blocks = divide_up(all_rows, most_sparse_rows);
  for (Index block = 0; block < blocks; ++block) {
    const Index begin = first_row + all_rows * block / blocks;
    const Index rows = first_row + all_rows * (block + 1) / blocks - begin;
    const std::span parts = find_parts(whole.a, begin, rows, slabs.depth, room);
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
      for (const RowParts& part : parts) {
        const Slab slab = load_slab<Weight>(first, depth, width, k, part.depth, is_finite, widened);
        k += part.depth;
        const std::uintptr_t ahead = k == depth ? next_slab : reinterpret_cast<std::uintptr_t>(first + k * panel);
        // Finite weights that meet only zeros are never read. The rows of the next block of depth are not yet known.
        const RowParts& next = k == depth ? parts.front() : (&part)[1];
        const bool is_known = is_finite && std::is_same_v<Weight, float> && (k < depth || index + 1 < slabs.count);
        slab_product_for(width / lanes)({&part, slab, begin, rows, carried, k == part.depth, k == depth, ahead,
                                         is_known ? next.any_bits : next.all_bits(), row_bytes, depth * row_bytes},
                                        result);
      }
    }
  }
}
