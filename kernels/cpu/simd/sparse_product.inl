// Products that skip the zeros of their rows, of which a ReLU leaves many. They take the weights as dense ones do.
// No two rows share a load of weights, so a slab of those stays in the first-level cache while the rows pass it.

constexpr int slab_vectors = 12;
constexpr Index slab_depth = std::min<Index>(64, 512 / lanes);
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
};

// Neighbouring panels of one block of depth, of which the last may be narrow. Weight is float, or a 16-bit real.
template <class Weight>
struct PanelGroup {
  using Stored = std::conditional_t<std::is_same_v<Weight, float>, float, std::uint16_t>;

  // Copies `rows` rows from `row` on, and makes each contiguous. Returns whether they are all finite.
  HWY_INLINE bool fill_slab(Index row, Index rows, float* slab) const {
    Vector differences = all(0);  // Of each weight from itself, which has no bit set unless it is NaN.
    for (Index column = 0; column < width; column += panel) {
      const auto copy = [&](Index own) HWY_ATTR {
        const Stored* from = first + column * depth + row * own;
        for (float* to = slab + column; to < slab + rows * width; to += width, from += own) {
          for (Index j = 0; j < own; j += lanes) {
            Vector weights;
            if constexpr (std::is_same_v<Weight, float>) {
              weights = load(from + j);
            } else {
              weights = load_widened<Weight>(from + j);
            }
            store(weights, to + j);
            differences = hn::Or(differences, hn::Sub(weights, weights));
          }
        }
      };
      width - column >= panel ? copy(panel) : copy(width - column);
    }
    return hn::AllFalse(floats, hn::IsNaN(differences));
  }

  const Stored* first;
  Index depth;
  Index width;  // Whole vectors.
};

// Some rows against a slab.
struct SlabPass {
  const Stretch* stretch;
  const float* slab;
  std::uint64_t kept;  // The elements that count even if they are zero.
  Index first_row;
  Index rows;
  float* carried;  // The sums from one slab to the next.
  bool is_first;
  bool is_last;
  std::uintptr_t ahead;  // The weights to fetch meanwhile: `ahead_bytes` of each panel, `panel_bytes` apart.
  Index ahead_bytes;
  Index panel_bytes;
};

template <int Vectors>
HWY_NOINLINE HWY_FLATTEN void multiply_slab(const SlabPass& given, const Panel& result) {
  constexpr Index line = 64;
  constexpr int panels = divide_up(Vectors, tile_vectors);
  const SlabPass pass = given;
  const Index bytes_per_row = round_up(divide_up(pass.ahead_bytes, pass.rows), line);
  const float* a = pass.stretch->a;
  float* carried = pass.carried;
  for (Index row = 0, fetched = 0; row < pass.rows; ++row, a += pass.stretch->stride, carried += Vectors * lanes) {
    for (const Index end = std::min(fetched + bytes_per_row, pass.ahead_bytes); fetched < end; fetched += line) {
      TANDEM_UNROLLED
      for (int p = 0; p < panels; ++p)  // NOLINTNEXTLINE(performance-no-int-to-ptr)
        __builtin_prefetch(reinterpret_cast<const void*>(pass.ahead + p * pass.panel_bytes + fetched), 0, 2);
    }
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
    for (std::uint64_t bits = pass.stretch->bits[row] | pass.kept; bits != 0; bits &= bits - 1) {
      const std::size_t k = hwy::Num0BitsBelowLS1Bit_Nonzero64(bits);
      const Vector x = all(a[k]);
      TANDEM_UNROLLED
      for (int v = 0; v < Vectors; ++v)
        sums[0][v] = hn::MulAdd(x, load(pass.slab + (k * Vectors + v) * lanes), sums[0][v]);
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
  explicit SlabColumns(Index given)
      : columns(given), panels(divide_up(given, panel)), count(divide_up(panels, slab_vectors / tile_vectors)) {}

  Index start_of(Index slab) const { return std::min(columns, panels * slab / count * panel); }

  Index columns;
  Index panels;
  Index count;
};

// Judges by a few of the rows. Times are in multiplications of vectors.
bool gains_from_zeros(std::span<const Strip> strips, Index depth, Index first_row, Index rows, Index columns) {
  constexpr Index samples = 3;
  constexpr Index time_of_a_stretch = 100;  // For each row and slab.
  constexpr Index least_time_of_an_element = 9;
  constexpr Index time_to_copy = 3;
  if (rows <= 2 * time_to_copy || columns < least_slab_vectors * lanes) return false;
  const Index slabs = SlabColumns(columns).count;
  const Index vectors = divide_up(columns, lanes);
  Index time = samples * depth * vectors * time_to_copy / std::min(rows, most_sparse_rows);
  const Index time_of_an_element = std::max(vectors + 2 * slabs, least_time_of_an_element * slabs);
  for (Index sample = 0; sample < samples; ++sample) {
    const Index row = first_row + (2 * sample + 1) * rows / (2 * samples);
    for (const Strip& strip : strips) {
      for (Index k = 0; k < strip.depth; k += slab_depth) {
        const auto bits = nonzero_bits(strip.data + row * strip.stride + k, std::min(slab_depth, strip.depth - k));
        time += std::popcount(bits) * time_of_an_element + slabs * time_of_a_stretch;
      }
    }
  }
  return time < samples * depth * vectors;
}

HWY_INLINE std::span<const Stretch> find_stretches(std::span<const Strip> strips, Index first_row, Index rows,
                                                   Stretch* room) {
  Stretch* end = room;
  for (const Strip& strip : strips) {
    const Index step = round_up(divide_up(strip.depth, divide_up(strip.depth, slab_depth)), lanes);
    for (Index k = 0; k < strip.depth; k += step, ++end) {
      end->a = strip.data + first_row * strip.stride + k;
      end->stride = strip.stride;
      end->depth = std::min(step, strip.depth - k);
    }
  }
  for (Index row = 0; row < rows; ++row) {
    for (Stretch& stretch : std::span(room, end)) {
      const float* const a = stretch.a + row * stretch.stride;
      stretch.bits[row] = stretch.depth == slab_depth ? nonzero_bits(a, slab_depth) : nonzero_bits(a, stretch.depth);
    }
  }
  return {room, end};
}

// Does what the tiles would, for all the columns of `whole`, whose packed weights are `b`.
template <class Weight>
HWY_NOINLINE HWY_FLATTEN void multiply_sparse(const Panel& whole, const void* b, Index depth, Index first_row,
                                              Index all_rows) {
  using Stored = PanelGroup<Weight>::Stored;
  constexpr Index row_bytes = panel * sizeof(Stored);
  Stretch room[most_block_depth / slab_depth + most_strips];
  alignas(64) float slab[slab_depth * slab_vectors * lanes];
  alignas(64) float carried[most_sparse_rows * slab_vectors * lanes];
  const SlabColumns slabs(whole.columns);
  const Index blocks = divide_up(all_rows, most_sparse_rows);
  for (Index block = 0; block < blocks; ++block) {
    const Index begin = first_row + all_rows * block / blocks;
    const Index rows = first_row + all_rows * (block + 1) / blocks - begin;
    const std::span stretches = find_stretches(whole.a, begin, rows, room);
    for (Index index = 0; index < slabs.count; ++index) {
      const Index column = slabs.start_of(index);
      Panel result = whole;
      result.columns = slabs.start_of(index + 1) - column;
      result.c += column;
      if (result.bias != nullptr) result.bias += column;
      if (result.addend != nullptr) result.addend += column;
      const PanelGroup<Weight> group{static_cast<const Stored*>(b) + column * depth, depth,
                                     round_up(result.columns, lanes)};
      const std::uintptr_t next_group =
          index + 1 < slabs.count ? reinterpret_cast<std::uintptr_t>(group.first + group.width * depth) : whole.ahead;
      Index k = 0;
      for (const Stretch& stretch : stretches) {
        // Zero times infinity is NaN.
        const std::uint64_t kept =
            group.fill_slab(k, stretch.depth, slab) ? 0 : ~std::uint64_t{0} >> (64 - stretch.depth);
        k += stretch.depth;
        const std::uintptr_t ahead =
            k == depth ? next_group : reinterpret_cast<std::uintptr_t>(group.first + k * panel);
        slab_product_for(group.width / lanes)({&stretch, slab, kept, begin, rows, carried, k == stretch.depth,
                                               k == depth, ahead, slab_depth * row_bytes, depth * row_bytes},
                                              result);
      }
    }
  }
}
