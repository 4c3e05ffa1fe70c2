// Depthwise convolutions of unsigned activations, with weights that are widened to 16 bits.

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

// Adds the products of each adjacent pair to its sum. VNNI has one instruction for that.
HWY_INLINE void accumulate_pairs(Sums& sums, hn::Vec<Shorts> x, hn::Vec<Shorts> w) {
#if HWY_TARGET == HWY_AVX3_DL
  asm("vpdpwssd %2, %1, %0" : "+v"(sums.raw) : "v"(x.raw), "v"(w.raw));
#else
  accumulate(sums, hn::WidenMulPairwiseAdd(integers, x, w));
#endif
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
      accumulate_pairs(sums[r][0], hn::InterleaveLower(shorts, one, other), w[0]);
      accumulate_pairs(sums[r][1], hn::InterleaveUpper(shorts, one, other), w[1]);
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
