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

void pack_panel(const std::int8_t* weights, Index steps, Index depth, std::byte* packed) {
  constexpr std::size_t most_tried = 16;
  PanelHeader header{.steps = static_cast<std::int32_t>(steps)};
  std::vector<std::int8_t> by_step(steps * step_bytes);
  for (Index column = 0; column < panel; ++column, weights += steps * step_depth + 1) {
    std::uint32_t sum = 0;
    for (Index k = 0; k < steps * step_depth; ++k) sum += weights[k];
    for (Index step = 0; step < steps; ++step)
      std::memcpy(&by_step[step * step_bytes + column * step_depth], weights + step * step_depth, step_depth);
    header.zeros[column] = weights[steps * step_depth];  // NOLINT(bugprone-signed-char-misuse)
    header.column_sums[column] = static_cast<std::int32_t>(sum - depth * header.zeros[column]);
    header.has_zeros |= header.zeros[column] != 0;
  }
  std::vector<std::uint16_t> order;
  std::vector<std::uint16_t> wide;
  std::vector<std::pair<std::uint16_t, Loads>> single;
  for (Index step = 0; step < steps; ++step) {
    const Loads loads(&by_step[step * step_bytes]);
    if (!has_fast_short_sums || !loads.fit_with({})) {
      wide.push_back(step);
      continue;
    }
    const auto first = single.end() - static_cast<std::ptrdiff_t>(std::min(single.size(), most_tried));
    const auto partner =
        std::find_if(first, single.end(), [&](const auto& other) HWY_ATTR { return loads.fit_with(other.second); });
    if (partner == single.end()) {
      single.emplace_back(step, loads);
    } else {
      order.insert(order.end(), {partner->first, static_cast<std::uint16_t>(step)});
      single.erase(partner);
    }
  }
  header.paired_steps = static_cast<std::int32_t>(order.size());
  header.single_steps = static_cast<std::int32_t>(single.size());
  for (const auto& [step, loads] : single) order.push_back(step);
  order.insert(order.end(), wide.begin(), wide.end());
  std::memset(packed, 0, weights_offset(steps));
  std::memcpy(packed, &header, sizeof header);
  std::memcpy(packed + sizeof header, order.data(), 2 * steps);
  std::byte* to = packed + weights_offset(steps);
  for (const Index step : order)
    to = std::copy_n(reinterpret_cast<const std::byte*>(&by_step[step * step_bytes]), step_bytes, to);
}

// Four codes, in every lane.
HWY_INLINE hn::Vec<Bytes> repeated_step(const void* codes) {
  float bits = 0;
  std::memcpy(&bits, codes, sizeof bits);
  return hn::BitCast(bytes, all(bits));
}

HWY_INLINE Sums plus_pairs(Sums sums, hn::Vec<Shorts> pairs) {
  return hn::Add(sums, hn::WidenMulPairwiseAdd(integers, pairs, hn::Set(shorts, 1)));
}

// Keeps the compiler from reordering a tile's sums, for which it would run out of registers.
HWY_INLINE void settle([[maybe_unused]] Sums& sums) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  asm("" : "+v"(sums.raw));
#endif
}

template <int Rows>
HWY_INLINE void store_sums(const Sums (&sums)[Rows][tile_vectors], std::int32_t* to) {
  TANDEM_UNROLLED
  for (int i = 0; i < Rows * tile_vectors; ++i)
    hn::StoreU(sums[i / tile_vectors][i % tile_vectors], integers, to + i * lanes);
}

template <int Rows>
HWY_NOINLINE HWY_FLATTEN void multiply_tiles(const std::uint8_t* const* rows, Index tiles, const std::int32_t* offsets,
                                             const std::byte* packed, std::int32_t* to) {
  const auto& header = *reinterpret_cast<const PanelHeader*>(packed);
  const auto* const order = reinterpret_cast<const std::uint16_t*>(packed + sizeof header);
  const auto* const first = reinterpret_cast<const std::int8_t*>(packed + weights_offset(header.steps));
  // The next panel, a part for each tile. One tile alone waits for its own weights, so it looks less far.
  const Index panel_bytes = header.steps * step_bytes;
  const Index share = (panel_bytes + tiles - 1) / tiles;
  for (Index tile = 0; tile < tiles; ++tile, rows += Rows, to += Rows * panel) {
    for (Index i = 0; i < share && tiles > 1; i += 64) __builtin_prefetch(first + panel_bytes + tile * share + i, 0, 2);
    Sums sums[Rows][tile_vectors];
    const std::uint8_t* a[Rows];
    TANDEM_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      a[r] = rows[r];
      sums[r][0] = sums[r][1] = hn::Zero(integers);
    }
    const std::uint16_t* step = order;
    const std::int8_t* b = first;
    const auto weights = [&](int v) HWY_ATTR { return hn::LoadU(signed_bytes, b + v * step_depth * lanes); };
    const auto pairs = [](hn::Vec<Bytes> x, hn::Vec<SignedBytes> w)
                           HWY_ATTR { return hn::SatWidenMulPairwiseAdd(shorts, x, w); };
    const auto each_row = [&](const auto& work) HWY_ATTR __attribute__((always_inline)) {
      if constexpr (Rows < tile_rows) __builtin_prefetch(b + 2048);
      TANDEM_UNROLLED
      for (int r = 0; r < Rows; ++r) {
        work(r);
        settle(sums[r][0]);
        settle(sums[r][1]);
      }
    };
    if constexpr (has_fast_short_sums) {
      for (const std::uint16_t* const end = step + header.paired_steps; step != end; step += 2, b += 2 * step_bytes) {
        const Index one = offsets[step[0]];
        const Index other = offsets[step[1]];
        const hn::Vec<SignedBytes> w[] = {weights(0), weights(1), weights(2), weights(3)};
        if constexpr (Rows < tile_rows) __builtin_prefetch(b + 2048 + step_bytes);
        each_row([&](int r) HWY_ATTR {
          const auto x = repeated_step(a[r] + one);
          const hn::Vec<Shorts> halves[] = {pairs(x, w[0]), pairs(x, w[1])};
          const auto y = repeated_step(a[r] + other);
          sums[r][0] = plus_pairs(sums[r][0], hn::Add(halves[0], pairs(y, w[2])));
          sums[r][1] = plus_pairs(sums[r][1], hn::Add(halves[1], pairs(y, w[3])));
        });
      }
      for (const std::uint16_t* const end = step + header.single_steps; step != end; ++step, b += step_bytes) {
        const Index offset = offsets[*step];
        const hn::Vec<SignedBytes> w[] = {weights(0), weights(1)};
        each_row([&](int r) HWY_ATTR {
          const auto x = repeated_step(a[r] + offset);
          sums[r][0] = plus_pairs(sums[r][0], pairs(x, w[0]));
          sums[r][1] = plus_pairs(sums[r][1], pairs(x, w[1]));
        });
      }
    }
    for (const std::uint16_t* const end = order + header.steps; step != end; ++step, b += step_bytes) {
      const Index offset = offsets[*step];
      const hn::Vec<SignedBytes> w[] = {weights(0), weights(1)};
      each_row([&](int r) HWY_ATTR {
        const auto x = repeated_step(a[r] + offset);
        sums[r][0] = hn::SumOfMulQuadAccumulate(integers, x, w[0], sums[r][0]);
        sums[r][1] = hn::SumOfMulQuadAccumulate(integers, x, w[1], sums[r][1]);
      });
    }
    store_sums(sums, to);
  }
}

void multiply(const CodeRows& a, const std::byte* packed, std::int32_t* sums) {
  constexpr std::array low_tiles{multiply_tiles<1>, multiply_tiles<2>, multiply_tiles<3>};
  const Index tiles = std::ssize(a.rows) / tile_rows;
  const Index left = std::ssize(a.rows) % tile_rows;
  if (tiles > 0) multiply_tiles<tile_rows>(a.rows.data(), tiles, a.offsets.data(), packed, sums);
  if (left > 0)
    low_tiles[left - 1](&a.rows[tiles * tile_rows], 1, a.offsets.data(), packed, sums + tiles * tile_rows * panel);
}

// Two taps are multiplied at once, so their weights are interleaved as their activations will be.
void pack_taps(const std::int16_t* weights, Index taps, std::int16_t* packed) {
  for (Index tap = 0; tap < taps; tap += 2, weights += 2 * panel, packed += 2 * panel) {
    const auto one = hn::LoadU(shorts, weights);
    const auto other = hn::LoadU(shorts, weights + panel);
    hn::StoreU(hn::InterleaveLower(shorts, one, other), shorts, packed);
    hn::StoreU(hn::InterleaveUpper(shorts, one, other), shorts, packed + panel);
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
                               const std::int16_t* packed, std::int32_t* to) {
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
      sums[r][0] =
          hn::Add(sums[r][0], hn::WidenMulPairwiseAdd(integers, hn::InterleaveLower(shorts, one, other), w[0]));
      sums[r][1] =
          hn::Add(sums[r][1], hn::WidenMulPairwiseAdd(integers, hn::InterleaveUpper(shorts, one, other), w[1]));
      settle(sums[r][0]);
      settle(sums[r][1]);
    }
  }
  TANDEM_UNROLLED
  for (auto& row : sums) restore_channel_order(row);
  store_sums(sums, to);
}

HWY_FLATTEN void depthwise(const CodeRows& a, Index first_channel, const std::int16_t* packed, std::int32_t* sums) {
  Index row = 0;
  for (; row + tile_rows <= std::ssize(a.rows); row += tile_rows)
    depthwise_tile<tile_rows>(&a.rows[row], a.offsets, first_channel, packed, sums + row * panel);
  for (; row < std::ssize(a.rows); ++row)
    depthwise_tile<1>(&a.rows[row], a.offsets, first_channel, packed, sums + row * panel);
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
