// Products with weights that are quantised in blocks.

using Words = hn::RebindToUnsigned<Floats>;
constexpr Words words;

// How far ahead the weights of a product of few rows are fetched.
constexpr Index bytes_ahead = 2048;

// One block of a packed panel.
struct PackedBlock {
  PackedBlock(const BlockFormat& format, const std::byte* packed)
      : codes(reinterpret_cast<const std::uint32_t*>(packed + panel * (4 + format.zero_bytes()))) {
    const auto* const reals = reinterpret_cast<const float*>(packed);
    for (int v = 0; v < tile_vectors; ++v) {
      scales[v] = load(reals + v * lanes);
      if (format.zeros == BlockFormat::Zeros::bytes) {
        const auto* const small = reinterpret_cast<const std::uint8_t*>(reals + panel) + v * lanes;
        zeros[v] = hn::ConvertTo(floats, hn::PromoteTo(integers, hn::LoadU(hn::Rebind<std::uint8_t, Floats>(), small)));
      } else {
        zeros[v] = format.zeros == BlockFormat::Zeros::reals ? load(reals + panel + v * lanes) : all(format.zero);
      }
    }
  }

  Vector scales[tile_vectors];
  Vector zeros[tile_vectors];
  const std::uint32_t* codes;
};

// Calls visit(place, v, weights) for the codes of one word of each column, less their zero points and not yet scaled.
template <int Bits, bool LooksUp, class Visit>
HWY_INLINE void for_each_code(const BlockFormat& format, const PackedBlock& block, Index word, const Visit& visit) {
  const hn::Vec<Words> packed[] = {hn::LoadU(words, block.codes + word * panel),
                                   hn::LoadU(words, block.codes + word * panel + lanes)};
  TANDEM_UNROLLED
  for (int i = 0; i < 32 / Bits * tile_vectors; ++i) {
    const int place = i / tile_vectors;
    const int v = i % tile_vectors;
    const auto shifted = hn::ShiftRightSame(packed[v], BlockFormat::shift_of(Bits, place));
    const Sums code = hn::BitCast(integers, hn::And(shifted, hn::Set(words, (1U << Bits) - 1)));
    visit(
        place, v,
        LooksUp ? hn::GatherIndex(floats, format.values, code) : hn::Sub(hn::ConvertTo(floats, code), block.zeros[v]));
  }
}

// Calls work<Bits, LooksUp>().
template <class Work>
HWY_INLINE void with_format(const BlockFormat& format, const Work& work) {
  if (format.values != nullptr)
    return format.bits == 4 ? work.template operator()<4, true>() : work.template operator()<8, true>();
  if (format.bits == 2) return work.template operator()<2, false>();
  if (format.bits == 4) return work.template operator()<4, false>();
  return format.bits == 8 ? work.template operator()<8, false>() : work.template operator()<16, false>();
}

// `first` is a multiple of the codes in a word, and up to so many rows after the last are written too.
HWY_FLATTEN void dequantize_panel(const BlockFormat& given, const std::byte* packed, Index first, Index depth,
                                  Index width, float* to) {
  const BlockFormat format = given;
  with_format(format, [&]<int Bits, bool LooksUp>() HWY_ATTR {
    constexpr Index run = 32 / Bits;
    for (Index k = first; k < first + depth;) {
      const PackedBlock block(format, packed + k / format.block * format.block_bytes(panel));
      for (Index word = k % format.block / run; word < format.block / run && k < first + depth;
           ++word, k += run, to += run * width) {
        __builtin_prefetch(block.codes + word * panel + bytes_ahead / 4);
        // If a row has one vector, the next row takes the place of its second.
        for_each_code<Bits, LooksUp>(format, block, word, [&](int place, int v, Vector weights) HWY_ATTR {
          store(hn::Mul(weights, block.scales[v]), to + place * width + v * lanes);
        });
      }
    }
  });
}

template <bool ScalesFirst>
HWY_INLINE bool multiply_row(const BlockFormat format, const std::byte* packed, const float* row, float* to) {
  Vector totals[] = {all(0), all(0)};
  with_format(format, [&]<int Bits, bool LooksUp>() HWY_ATTR {
    constexpr Index run = 32 / Bits;
    for (Index index = 0; index < format.blocks; ++index, packed += format.block_bytes(panel)) {
      const PackedBlock block(format, packed);
      Vector sums[2][tile_vectors] = {{all(0), all(0)}, {all(0), all(0)}};
      for (Index word = 0; word < format.block / run; ++word, row += run) {
        __builtin_prefetch(block.codes + word * panel + bytes_ahead / 4);
        for_each_code<Bits, LooksUp>(format, block, word, [&](int place, int v, Vector weights) HWY_ATTR {
          if (ScalesFirst) weights = hn::Mul(weights, block.scales[v]);
          sums[place % 2][v] = hn::MulAdd(all(row[place]), weights, sums[place % 2][v]);
        });
      }
      for (int v = 0; v < tile_vectors; ++v)
        totals[v] = hn::MulAdd(hn::Add(sums[0][v], sums[1][v]), ScalesFirst ? all(1) : block.scales[v], totals[v]);
    }
  });
  for (int v = 0; v < tile_vectors; ++v) store(totals[v], to + v * lanes);
  return hn::AllTrue(floats, hn::And(hn::IsFinite(totals[0]), hn::IsFinite(totals[1])));
}

// Scaling a block's sum is faster than scaling its weights, but that sum may overflow where the result does not.
HWY_FLATTEN void multiply_real_row(const BlockFormat& format, const std::byte* packed, const float* row, float* to) {
  if (!multiply_row<false>(format, packed, row, to)) multiply_row<true>(format, packed, row, to);
}

// A block with NaN or infinity gets a scale that spoils its whole row.
HWY_FLATTEN void quantize_blocks(const float* row, Index depth, Index block, const BlockRows& to) {
  const hn::Rebind<std::int8_t, Floats> quarter;
  for (Index first = 0, index = 0; first < depth; first += block, ++index) {
    const auto at = [&](Index i)
                        HWY_ATTR { return first + i < depth ? load(row + first + i, depth - first - i) : all(0); };
    Sums magnitudes = hn::Zero(integers);  // The bits of reals have their order, with NaN last.
    for (Index i = 0; i < block; i += lanes) magnitudes = hn::Max(magnitudes, hn::BitCast(integers, hn::Abs(at(i))));
    const float largest = hn::GetLane(hn::BitCast(floats, hn::MaxOfLanes(integers, magnitudes)));
    const Vector factor = all(largest > 0x1p-120F ? 127 / largest : 0);
    Sums sum = hn::Zero(integers);
    for (Index i = 0; i < block; i += lanes) {
      const Sums codes = hn::NearestInt(hn::Mul(at(i), factor));
      sum = hn::Add(sum, codes);
      hn::StoreU(hn::DemoteTo(quarter, codes), quarter, to.codes + first + i);
    }
    to.scales[index] = std::isfinite(largest) ? largest / 127 : NAN;
    to.sums[index] = to.scales[index] * static_cast<float>(hn::ReduceSum(integers, sum));
  }
}

// The sums of `Count` codes of each column. With at most 4 bits, and 32 codes, they stay within 16 bits.
template <int Bits, int Rows, int Count>
HWY_INLINE void add_code_products(const std::uint32_t* codes, const std::int8_t* a, Index stride,
                                  Sums (&sums)[Rows][tile_vectors]) {
  constexpr bool stays_short = has_fast_short_sums && Bits <= 4;
  TANDEM_UNROLLED
  for (int r = 0; r < Rows; ++r) sums[r][0] = sums[r][1] = hn::Zero(integers);
  TANDEM_UNROLLED
  for (int step = 0; step < Count / step_depth; ++step) {
    hn::Vec<Bytes> weights[tile_vectors];
    if (Rows < tile_rows && step % (8 / Bits) == 0)
      __builtin_prefetch(codes + step * Bits / 8 * panel + bytes_ahead / 4);
    TANDEM_UNROLLED
    for (int v = 0; v < tile_vectors; ++v) {
      const auto shifted =
          hn::ShiftRightSame(hn::LoadU(words, codes + step * Bits / 8 * panel + v * lanes), step * Bits % 8);
      weights[v] = hn::And(hn::BitCast(bytes, shifted), hn::Set(bytes, (1 << Bits) - 1));
    }
    TANDEM_UNROLLED
    for (int i = 0; i < Rows * tile_vectors; ++i) {
      Sums& sum = sums[i / tile_vectors][i % tile_vectors];
      const auto x = hn::BitCast(signed_bytes, repeated_step(a + i / tile_vectors * stride + step * step_depth));
      if constexpr (stays_short) {
        sum = hn::BitCast(integers, hn::Add(hn::BitCast(shorts, sum),
                                            hn::SatWidenMulPairwiseAdd(shorts, weights[i % tile_vectors], x)));
      } else {
        sum = hn::SumOfMulQuadAccumulate(integers, weights[i % tile_vectors], x, sum);
      }
      settle(sum);
    }
  }
  TANDEM_UNROLLED
  for (int i = 0; i < Rows * tile_vectors && stays_short; ++i) {
    Sums& sum = sums[i / tile_vectors][i % tile_vectors];
    sum = hn::WidenMulPairwiseAdd(integers, hn::BitCast(shorts, sum), hn::Set(shorts, 1));
  }
}

template <int Bits, int Rows, int Count>
HWY_NOINLINE HWY_FLATTEN void multiply_block_tile(const BlockFormat& given, const std::byte* packed, BlockRows a,
                                                  float* to) {
  const BlockFormat format = given;
  const Index stride = format.blocks * format.block;
  Vector totals[Rows][tile_vectors];
  for (auto& row : totals) row[0] = row[1] = all(0);
  for (Index index = 0; index < format.blocks; ++index, packed += format.block_bytes(panel)) {
    for (Index first = 0; first < format.block; first += Count) {
      Sums sums[Rows][tile_vectors];
      const auto* const codes = reinterpret_cast<const std::uint32_t*>(packed + panel * (4 + format.zero_bytes()));
      add_code_products<Bits, Rows, Count>(codes + first * Bits / 32 * panel, a.codes + index * format.block + first,
                                           stride, sums);
      const PackedBlock block(format, packed);
      TANDEM_UNROLLED
      for (int i = 0; i < Rows * tile_vectors; ++i) {
        const int r = i / tile_vectors;
        const int v = i % tile_vectors;
        Vector sum = hn::Mul(hn::ConvertTo(floats, sums[r][v]), all(a.scales[r * format.blocks + index]));
        if (first == 0) sum = hn::NegMulAdd(block.zeros[v], all(a.sums[r * format.blocks + index]), sum);
        totals[r][v] = hn::MulAdd(sum, block.scales[v], totals[r][v]);
      }
    }
  }
  for (int i = 0; i < Rows * tile_vectors; ++i) store(totals[i / tile_vectors][i % tile_vectors], to + i * lanes);
}

template <int Rows>
auto block_tile_for(const BlockFormat& format) {
  if (format.bits == 8) return multiply_block_tile<8, Rows, 16>;
  if (format.bits == 2) return multiply_block_tile<2, Rows, 16>;
  return format.block == 16 ? multiply_block_tile<4, Rows, 16> : multiply_block_tile<4, Rows, 32>;
}

void multiply_block_rows(const BlockFormat& format, const std::byte* packed, const BlockRows& a, Index rows,
                         float* to) {
  for (Index row = 0; row < rows;) {
    const bool is_whole = row + tile_rows <= rows;
    const Index first = row * format.blocks;
    (is_whole ? block_tile_for<tile_rows>(format) : block_tile_for<1>(format))(
        format, packed, {a.codes + first * format.block, a.scales + first, a.sums + first}, to + row * panel);
    row += is_whole ? tile_rows : 1;
  }
}
