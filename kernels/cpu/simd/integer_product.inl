// Products and depthwise convolutions of unsigned activations and signed weights. After its header, a packed panel has
// the number of each step in the order in which they are taken, and then their weights, four for each column.

using Integers = hn::RebindToSigned<Floats>;
using Shorts = hn::Repartition<std::int16_t, Floats>;
using Bytes = hn::Repartition<std::uint8_t, Floats>;
using SignedBytes = hn::Repartition<std::int8_t, Floats>;
using Sums = hn::Vec<Integers>;
constexpr Integers integers;
constexpr Shorts shorts;
constexpr Bytes bytes;
constexpr SignedBytes signed_bytes;

constexpr int tile_rows = 4;
constexpr int tile_vectors = 2;
constexpr Index panel = tile_vectors * lanes;
constexpr Index step_bytes = step_depth * panel;
static_assert(panel <= widest_panel);

// Elsewhere, the exact dot product is no slower.
constexpr bool has_fast_short_sums = HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3;

Index weights_offset(Index steps) { return static_cast<Index>(sizeof(PanelHeader) + 2 * steps + 63) / 64 * 64; }

// For each sum of 16 bits in a step, the total of its positive weights, and then the same of the negative ones.
struct Loads {
  static constexpr int most = 32767 / 255;
  std::array<std::int16_t, 4 * panel> totals = {};

  Loads() = default;
  explicit Loads(const std::int8_t* step) {
    for (Index i = 0; i < 2 * panel; ++i) {
      totals[i] = static_cast<std::int16_t>(std::max<int>(step[2 * i], 0) + std::max<int>(step[2 * i + 1], 0));
      totals[2 * panel + i] = static_cast<std::int16_t>(totals[i] - step[2 * i] - step[2 * i + 1]);
    }
  }

  bool fit_with(const Loads& other) const {
    auto heaviest = hn::Zero(shorts);
    for (Index i = 0; i < 4 * panel; i += 2 * lanes)
      heaviest = hn::Max(heaviest, hn::Add(hn::LoadU(shorts, &totals[i]), hn::LoadU(shorts, &other.totals[i])));
    return hn::AllFalse(shorts, hn::Gt(heaviest, hn::Set(shorts, most)));
  }
};

struct StepRun {
  Loads loads;
  std::array<std::uint16_t, longest_run> steps;
  int length = 1;
};

// Puts the step into the first of the latest runs that has room for it, or else into a new one.
void add_to_run(std::vector<StepRun>& runs, std::uint16_t step, const Loads& loads) {
  constexpr std::size_t most_tried = 16;
  for (StepRun& run : std::span(runs).last(std::min(runs.size(), most_tried))) {
    if (run.length == longest_run || !loads.fit_with(run.loads)) continue;
    for (std::size_t i = 0; i < loads.totals.size(); ++i)
      run.loads.totals[i] = static_cast<std::int16_t>(run.loads.totals[i] + loads.totals[i]);
    run.steps[run.length++] = step;
    return;
  }
  runs.push_back({loads, {step}});
}

// Fills in the header's counts. `weights` has those of each step.
std::vector<std::uint16_t> sort_steps(const std::int8_t* weights, PanelHeader& header) {
  std::vector<StepRun> runs;
  std::vector<std::uint16_t> centred;
  std::vector<std::uint16_t> wide;
  for (int step = 0; step < header.steps; ++step, weights += step_bytes) {
    const Loads loads(weights);
    if (has_fast_short_sums && loads.fit_with({})) {
      add_to_run(runs, step, loads);
    } else if (has_fast_short_sums &&
               std::count(weights, weights + step_bytes, -128) == 0) {  // That cannot be negated.
      centred.push_back(step);
      for (Index i = 0; i < step_bytes; ++i) header.centring[i / step_depth] += 128 * weights[i];
    } else {
      wide.push_back(step);
    }
  }
  std::vector<std::uint16_t> order;
  for (int length = 1; length <= longest_run; ++length) {
    for (const StepRun& run : runs) {
      if (run.length != length) continue;
      order.insert(order.end(), run.steps.begin(), run.steps.begin() + length);
      header.steps_in_runs[length - 1] += length;
    }
  }
  header.centred_steps = static_cast<std::int32_t>(centred.size());
  centred.insert(centred.end(), wide.begin(), wide.end());
  order.insert(order.begin() + header.steps_in_runs[0], centred.begin(), centred.end());
  return order;
}

void pack_panel(const std::int8_t* weights, Index steps, Index depth, std::byte* packed) {
  PanelHeader header{.steps = static_cast<std::int32_t>(steps)};
  std::vector<std::int8_t> by_step(steps * step_bytes);
  for (Index column = 0; column < panel; ++column, weights += steps * step_depth + 1) {
    for (Index step = 0; step < steps; ++step)
      std::memcpy(&by_step[step * step_bytes + column * step_depth], weights + step * step_depth, step_depth);
    header.zeros[column] = weights[steps * step_depth];  // NOLINT(bugprone-signed-char-misuse)
    header.has_zeros |= header.zeros[column] != 0;
    std::int32_t sum = 0;
#pragma omp simd reduction(+ : sum)
    for (Index k = 0; k < steps * step_depth; ++k) sum += weights[k];
    header.column_sums[column] = static_cast<std::int32_t>(sum - depth * header.zeros[column]);
  }
  const std::vector<std::uint16_t> order = sort_steps(by_step.data(), header);
  std::memset(packed, 0, weights_offset(steps));
  std::memcpy(packed, &header, sizeof header);
  std::memcpy(packed + sizeof header, order.data(), 2 * steps);
  std::byte* to = packed + weights_offset(steps);
  for (const Index step : order)
    to = std::copy_n(reinterpret_cast<const std::byte*>(&by_step[step * step_bytes]), step_bytes, to);
}

// A code less 128 is at most 128 in magnitude. So two of them times weights that have taken their signs fit in 16 bits.
void centre(const std::uint8_t* codes, Index count, std::uint8_t* centred, std::uint8_t* magnitudes) {
  for (Index i = 0; i < count; i += 4 * lanes) {
    const auto given = i + 4 * lanes <= count ? hn::LoadU(bytes, codes + i) : hn::LoadN(bytes, codes + i, count - i);
    const auto less = hn::Xor(given, hn::Set(bytes, 0x80));
    hn::StoreU(less, bytes, centred + i);
    hn::StoreU(hn::BitCast(bytes, hn::Abs(hn::BitCast(signed_bytes, less))), bytes, magnitudes + i);
  }
}

// Four codes, in every lane.
HWY_INLINE hn::Vec<Bytes> repeated_step(const void* codes) {
  float bits = 0;
  std::memcpy(&bits, codes, sizeof bits);
  return hn::BitCast(bytes, all(bits));
}

HWY_INLINE Sums total_of_pairs(hn::Vec<Shorts> pairs) {
  return hn::WidenMulPairwiseAdd(integers, pairs, hn::Set(shorts, 1));
}

// GCC would copy each sum to another register and back, in every step.
HWY_INLINE void accumulate(Sums& sums, Sums more) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm("vpaddd %1, %0, %0" : "+v"(sums.raw) : "v"(more.raw));
#else
  sums = hn::Add(sums, more);
#endif
}

// Keeps the compiler from reordering a tile's sums, for which it would run out of registers.
template <class V>
HWY_INLINE void settle([[maybe_unused]] V& sums) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  asm volatile("" : "+v"(sums.raw));
#endif
}

template <int Rows>
HWY_INLINE void store_sums(const Sums (&sums)[Rows][tile_vectors], std::int32_t* to) {
  TANDEM_UNROLLED
  for (int i = 0; i < Rows * tile_vectors; ++i)
    hn::StoreU(sums[i / tile_vectors][i % tile_vectors], integers, to + i * lanes);
}

// A few rows on their way through the steps of a panel.
template <int Rows>
struct Tile {
  std::array<std::uintptr_t, Rows> rows;  // Numbers, since an offset may lead to another buffer.
  const std::int32_t* offsets;
  const std::uint16_t* step;
  const std::int8_t* weights;

  HWY_INLINE hn::Vec<Bytes> codes_at(int row, Index offset) const {
    return repeated_step(reinterpret_cast<const void*>(rows[row] + offset));  // NOLINT(performance-no-int-to-ptr)
  }

  HWY_INLINE hn::Vec<SignedBytes> weights_at(int steps, int v) const {
    const std::int8_t* const first = weights + steps * step_bytes + v * step_bytes / tile_vectors;
    if (Rows < tile_rows && v == 0) __builtin_prefetch(first + 2048);
    return hn::LoadU(signed_bytes, first);
  }

  // Calls add(sum, row, offset, weights) for each vector of each row.
  template <class Add>
  HWY_INLINE void take_steps(std::int32_t count, Sums (&sums)[Rows][tile_vectors], const Add& add) {
    for (const std::uint16_t* const end = step + count; step != end; ++step, weights += step_bytes) {
      const Index offset = offsets[*step];
      const hn::Vec<SignedBytes> w[] = {weights_at(0, 0), weights_at(0, 1)};
      TANDEM_UNROLLED
      for (int i = 0; i < Rows * tile_vectors; ++i)
        add(sums[i / tile_vectors][i % tile_vectors], i / tile_vectors, offset, w[i % tile_vectors]);
    }
  }

  HWY_INLINE void take_pairs(std::int32_t count, Sums (&sums)[Rows][tile_vectors]) {
    for (const std::uint16_t* const end = step + count; step != end; step += 2, weights += 2 * step_bytes) {
      const Index at[] = {offsets[step[0]], offsets[step[1]]};
      const hn::Vec<SignedBytes> w[] = {weights_at(0, 0), weights_at(0, 1), weights_at(1, 0), weights_at(1, 1)};
      TANDEM_UNROLLED
      for (int r = 0; r < Rows; ++r) {
        const hn::Vec<Bytes> x[] = {codes_at(r, at[0]), codes_at(r, at[1])};
        TANDEM_UNROLLED
        for (int v = 0; v < tile_vectors; ++v) {
          accumulate(sums[r][v], total_of_pairs(hn::Add(hn::SatWidenMulPairwiseAdd(shorts, x[0], w[v]),
                                                        hn::SatWidenMulPairwiseAdd(shorts, x[1], w[2 + v]))));
        }
      }
    }
  }

  // In a longer run the sums of 16 bits need the registers, so those of 32 stay in memory.
  template <int Length>
  HWY_INLINE void take_runs(std::int32_t count, std::int32_t* sums) {
    for (const std::uint16_t* const end = step + count; step != end; step += Length, weights += Length * step_bytes) {
      hn::Vec<Shorts> pairs[Rows * tile_vectors];
      asm volatile("" : "+r"(sums));  // Or GCC keeps a second copy of them.
      TANDEM_UNROLLED
      for (int i = 0; i < Length; ++i) {
        const Index offset = offsets[step[i]];
        const hn::Vec<SignedBytes> w[] = {weights_at(i, 0), weights_at(i, 1)};
        TANDEM_UNROLLED
        for (int j = 0; j < Rows * tile_vectors; ++j) {
          const auto products =
              hn::SatWidenMulPairwiseAdd(shorts, codes_at(j / tile_vectors, offset), w[j % tile_vectors]);
          pairs[j] = i == 0 ? products : hn::Add(pairs[j], products);
          settle(pairs[j]);
        }
      }
      TANDEM_UNROLLED
      for (int j = 0; j < Rows * tile_vectors; ++j)
        hn::Store(hn::Add(hn::Load(integers, sums + j * lanes), total_of_pairs(pairs[j])), integers, sums + j * lanes);
    }
  }
};

template <int Rows>
HWY_NOINLINE HWY_FLATTEN void multiply_tiles(const CodeRows& a, Index first_row, Index tiles, const std::byte* packed,
                                             std::int32_t* to) {
  using Weights = hn::Vec<SignedBytes>;
  const auto& header = *reinterpret_cast<const PanelHeader*>(packed);
  const auto* const order = reinterpret_cast<const std::uint16_t*>(packed + sizeof header);
  const auto* const weights = reinterpret_cast<const std::int8_t*>(packed + weights_offset(header.steps));
  const auto [singles, in_twos, in_threes, in_fours] = header.steps_in_runs;
  const std::int32_t centred = header.centred_steps;
  const std::int32_t wide = header.steps - singles - in_twos - in_threes - in_fours - centred;
  alignas(64) std::int32_t starts[panel];
  for (Index i = 0; i < panel; i += lanes) {
    hn::Store(hn::NegMulAdd(hn::LoadU(integers, header.column_sums + i), hn::Set(integers, a.zero),
                            hn::LoadU(integers, header.centring + i)),
              integers, starts + i);
  }
  // Each tile fetches its share of the next panel.
  const std::int8_t* ahead = weights + header.steps * step_bytes;
  const Index share = tiles > 1 ? header.steps * step_bytes / tiles : 0;
  to += first_row * panel;
  for (Index row = first_row; row < first_row + tiles * Rows; row += Rows, to += Rows * panel) {
    for (const std::int8_t* const end = ahead + share; ahead < end; ahead += 64) __builtin_prefetch(ahead, 0, 2);
    Tile<Rows> tile{{}, a.offsets.data(), order, weights};
    Sums sums[Rows][tile_vectors];
    TANDEM_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      tile.rows[r] = reinterpret_cast<std::uintptr_t>(a.rows[row + r]);
      for (int v = 0; v < tile_vectors; ++v) sums[r][v] = hn::Load(integers, starts + v * lanes);
    }
    if constexpr (has_fast_short_sums) {
      tile.take_steps(singles, sums, [&](Sums& sum, int r, Index offset, Weights w) HWY_ATTR {
        accumulate(sum, total_of_pairs(hn::SatWidenMulPairwiseAdd(shorts, tile.codes_at(r, offset), w)));
      });
      tile.take_steps(
          centred, sums,
          [&, signs = a.to_centred, sizes = a.to_magnitudes](Sums& sum, int r, Index offset, Weights w) HWY_ATTR {
            std::array places{offset + signs, offset + sizes};
            asm("" : "+r"(places[0]), "+r"(places[1]));  // Once for all rows.
            const auto signed_weights =
                hn::IfNegativeThenNegOrUndefIfZero(hn::BitCast(signed_bytes, tile.codes_at(r, places[0])), w);
            accumulate(sum,
                       total_of_pairs(hn::SatWidenMulPairwiseAdd(shorts, tile.codes_at(r, places[1]), signed_weights)));
          });
    }
    tile.take_steps(wide, sums, [&](Sums& sum, int r, Index offset, Weights w) HWY_ATTR {
      sum = hn::SumOfMulQuadAccumulate(integers, tile.codes_at(r, offset), w, sum);
      settle(sum);
    });
    if constexpr (has_fast_short_sums) tile.take_pairs(in_twos, sums);
    store_sums(sums, to);
    if constexpr (has_fast_short_sums) {
      tile.template take_runs<3>(in_threes, to);
      tile.template take_runs<4>(in_fours, to);
    }
  }
}

void multiply(const CodeRows& a, const std::byte* packed, std::int32_t* sums) {
  constexpr std::array low_tiles{multiply_tiles<1>, multiply_tiles<2>, multiply_tiles<3>};
  const Index tiles = std::ssize(a.rows) / tile_rows;
  const Index left = std::ssize(a.rows) % tile_rows;
  if (tiles > 0) multiply_tiles<tile_rows>(a, 0, tiles, packed, sums);
  if (left > 0) low_tiles[left - 1](a, tiles * tile_rows, 1, packed, sums);
}

// Two taps are multiplied at once, so their weights are interleaved as their activations will be.
void pack_taps(const std::int16_t* weights, Index taps, std::byte* packed) {
  auto* const sums = reinterpret_cast<std::int32_t*>(packed);
  std::fill_n(sums, panel, 0);
  for (Index i = 0; i < taps * panel; ++i) sums[i % panel] += weights[i];
  auto* to = reinterpret_cast<std::int16_t*>(sums + panel);
  for (Index tap = 0; tap < taps; tap += 2, weights += 2 * panel, to += 2 * panel) {
    const auto one = hn::LoadU(shorts, weights);
    const auto other = hn::LoadU(shorts, weights + panel);
    hn::StoreU(hn::InterleaveLower(shorts, one, other), shorts, to);
    hn::StoreU(hn::InterleaveUpper(shorts, one, other), shorts, to + panel);
  }
}

// Interleaving works within each 128 bits, which leaves the channels in runs of four that alternate between the two.
HWY_INLINE void restore_channel_order(Sums (&sums)[tile_vectors]) {
  const Sums low = sums[0];
  const Sums high = sums[1];
  if constexpr (lanes == 8) {
    sums[0] = hn::ConcatLowerLower(integers, high, low);
    sums[1] = hn::ConcatUpperUpper(integers, high, low);
  } else if constexpr (lanes > 8) {
    static constexpr auto places = [] {
      std::array<std::int32_t, panel> from{};
      for (int i = 0; i < panel; ++i) from[i] = static_cast<std::int32_t>(i / 4 % 2 * lanes) + i / 8 * 4 + i % 4;
      return from;
    }();
    for (int v = 0; v < tile_vectors; ++v)
      sums[v] = hn::TwoTablesLookupLanes(integers, low, high, hn::SetTableIndices(integers, &places[v * lanes]));
  }
}

template <int Rows>
HWY_INLINE void depthwise_tile(const std::uint8_t* const* rows, std::span<const std::int32_t> taps, Index first_channel,
                               const std::int16_t* packed, const Sums (&starts)[tile_vectors], std::int32_t* to) {
  Sums sums[Rows][tile_vectors];
  const std::uint8_t* a[Rows];
  TANDEM_UNROLLED
  for (int r = 0; r < Rows; ++r) {
    a[r] = rows[r] + first_channel;
    sums[r][0] = sums[r][1] = hn::Zero(integers);
  }
  for (const std::int32_t* tap = taps.data(); tap != taps.data() + taps.size(); tap += 2, packed += 2 * panel) {
    const hn::Vec<Shorts> w[] = {hn::LoadU(shorts, packed), hn::LoadU(shorts, packed + panel)};
    const Index offsets[] = {tap[0], tap[1]};
    TANDEM_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      const auto at = [&](int i)
                          HWY_ATTR { return hn::PromoteTo(shorts, hn::LoadU(hn::Half<Bytes>(), a[r] + offsets[i])); };
      const auto one = at(0);
      const auto other = at(1);
      accumulate(sums[r][0], hn::WidenMulPairwiseAdd(integers, hn::InterleaveLower(shorts, one, other), w[0]));
      accumulate(sums[r][1], hn::WidenMulPairwiseAdd(integers, hn::InterleaveUpper(shorts, one, other), w[1]));
    }
  }
  TANDEM_UNROLLED
  for (auto& row : sums) {
    restore_channel_order(row);
    for (int v = 0; v < tile_vectors; ++v) row[v] = hn::Add(row[v], starts[v]);
  }
  store_sums(sums, to);
}

HWY_FLATTEN void depthwise(const CodeRows& a, Index first_channel, const std::byte* packed, std::int32_t* sums) {
  const auto* const column_sums = reinterpret_cast<const std::int32_t*>(packed);
  const auto* const weights = reinterpret_cast<const std::int16_t*>(column_sums + panel);
  const auto start = [&](int v) HWY_ATTR {
    return hn::Mul(hn::LoadU(integers, column_sums + v * lanes), hn::Set(integers, -a.zero));
  };
  const Sums starts[] = {start(0), start(1)};
  Index row = 0;
  for (; row + tile_rows <= std::ssize(a.rows); row += tile_rows)
    depthwise_tile<tile_rows>(&a.rows[row], a.offsets, first_channel, weights, starts, sums + row * panel);
  for (; row < std::ssize(a.rows); ++row)
    depthwise_tile<1>(&a.rows[row], a.offsets, first_channel, weights, starts, sums + row * panel);
}

std::int32_t sum_of_codes(const std::uint8_t* codes, Index count) {
  const hn::Repartition<std::uint64_t, Floats> longs;
  auto sums = hn::Zero(longs);
  Index i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) sums = hn::Add(sums, hn::SumsOf8(hn::LoadU(bytes, codes + i)));
  auto sum = static_cast<std::int32_t>(hn::ReduceSum(longs, sums));
  for (; i < count; ++i) sum += codes[i];
  return sum;
}
