// Without an instruction for dot products, x86 multiplies two pairs of bytes into a *short sum* of 16 bits, which
// saturates, and widening that costs as much again. The Cauchy-Schwarz inequality bounds a short sum over many steps by
// the norms of its weights and of the activations at hand. These are the two sides of that bound.

constexpr int most_short = 32767;

// A short sum takes two codes of each step. The energy of some steps is at least a quarter of the sum of their squares,
// less the zero point, in any row of a tile. The highest energy stands for any that is higher.
using Energy = std::uint16_t;

template <class Number>
struct ByLength {
  Number of_run;
  Number of_halves;
};

// The highest energy that keeps a sum short, if the squares of its weights add up to `squares`.
Energy energy_for(int squares) {
  return static_cast<Energy>(std::min(most_short * most_short / std::max(4 * squares, 1), 0xfffe));
}

// The energies that the weights of one run bear.
struct RunLimits {
  ByLength<Energy> one_sided;  // For codes whose zero point is 0, since weights of different signs then cancel.
  ByLength<Energy> two_sided;  // For any others.
  std::int16_t pair_load;      // The largest magnitude of two neighbouring weights of one sign.

  RunLimits(const std::int8_t* weights, Index steps) {
    std::array<std::array<int, 2 * panel>, 2> positive{};
    std::array<std::array<int, 2 * panel>, 2> negative{};
    int load = 0;
    for (Index step = 0; step < steps; ++step, weights += step_bytes) {
      const Index half = 2 * step / run_steps;
#pragma omp simd reduction(max : load)
      for (Index i = 0; i < 2 * panel; ++i) {
        const int a = weights[2 * i];      // NOLINT(bugprone-signed-char-misuse)
        const int b = weights[2 * i + 1];  // NOLINT(bugprone-signed-char-misuse)
        const int a_above = a > 0 ? a : 0;
        const int b_above = b > 0 ? b : 0;
        positive[half][i] += a_above * a + b_above * b;
        negative[half][i] += (a - a_above) * a + (b - b_above) * b;
        load = std::max(load, std::max(a_above + b_above, a_above + b_above - a - b));
      }
    }
    ByLength<int> one{};
    ByLength<int> both{};
    for (Index i = 0; i < 2 * panel; ++i) {
      const std::array squares{positive[0][i], positive[1][i], negative[0][i], negative[1][i]};
      one.of_run = std::max({one.of_run, squares[0] + squares[1], squares[2] + squares[3]});
      one.of_halves = std::max({one.of_halves, squares[0], squares[1], squares[2], squares[3]});
      both.of_run = std::max(both.of_run, squares[0] + squares[1] + squares[2] + squares[3]);
      both.of_halves = std::max({both.of_halves, squares[0] + squares[2], squares[1] + squares[3]});
    }
    one_sided = {energy_for(one.of_run), energy_for(one.of_halves)};
    two_sided = {energy_for(both.of_run), energy_for(both.of_halves)};
    pair_load = static_cast<std::int16_t>(load);
  }

  bool may_saturate() const { return pair_load > most_short / 255; }
};

#if TANDEM_HAS_FAST_SHORT_SUMS

constexpr hn::FixedTag<std::uint8_t, run_depth> run_codes;
constexpr hn::FixedTag<std::int8_t, run_depth> run_weights;
constexpr hn::FixedTag<std::int16_t, run_depth / 2> run_products;
constexpr hn::FixedTag<Energy, run_depth / 2> run_totals;
using RunCodes = std::array<hn::Vec<decltype(run_codes)>, tile_rows>;

// x86 has one instruction for this, but only for 128 bits of such numbers.
HWY_INLINE int highest_total(hn::Vec<decltype(run_totals)> totals) {
  const hn::Full128<Energy> half;
  return hn::ReduceMax(half, hn::Max(hn::LowerHalf(half, totals), hn::UpperHalf(half, totals)));
}

HWY_INLINE int highest_code(hn::Vec<decltype(run_codes)> codes) {
  const auto pairs = hn::BitCast(run_totals, codes);
  return highest_total(hn::Max(pairs, hn::ShiftLeft<8>(pairs))) >> 8;
}

// Of the codes' distances from their zero point.
HWY_INLINE ByLength<Energy> energies_of(const RunCodes& distances) {
  const hn::FixedTag<std::uint32_t, run_steps> steps;
  const auto squares = [&](int row) HWY_ATTR {
    const auto quarter = hn::AverageRound(hn::AverageRound(distances[row], hn::Zero(run_codes)), hn::Zero(run_codes));
    return hn::BitCast(steps,
                       hn::SatWidenMulPairwiseAdd(run_products, distances[row], hn::BitCast(run_weights, quarter)));
  };
  const auto fold = [&](auto a, auto b) HWY_ATTR {
    return hn::BitCast(steps, hn::SaturatedAdd(hn::BitCast(run_totals, hn::InterleaveLower(steps, a, b)),
                                               hn::BitCast(run_totals, hn::InterleaveUpper(steps, a, b))));
  };
  const auto halves = hn::BitCast(run_totals, fold(fold(squares(0), squares(1)), fold(squares(2), squares(3))));
  const hn::Full128<Energy> half;
  return {hn::ReduceMax(half, hn::SaturatedAdd(hn::LowerHalf(half, halves), hn::UpperHalf(half, halves))),
          static_cast<Energy>(highest_total(halves))};
}

// A pair is multiplied before its zero point is taken off, and must not saturate then. So codes that have one are
// multiplied from a copy, less the lowest of them.
using LoweredRun = std::uint8_t[tile_rows][run_depth];

// What is known of one run of a tile.
struct MeasuredRun {
  ByLength<Energy> energy;
  std::int16_t most_pair_load;  // At which no pair saturates.
  std::int16_t minus_zero = 0;  // Of the codes as they are multiplied.

  HWY_INLINE MeasuredRun(RunCodes codes, int zero, LoweredRun& lowered) {
    const auto most_of = [&](const auto& at) HWY_ATTR { return hn::Max(hn::Max(at(0), at(1)), hn::Max(at(2), at(3))); };
    const int highest = highest_code(most_of([&](int r) HWY_ATTR { return codes[r]; }));
    const int highest_pair = highest_total(most_of([&](int r) HWY_ATTR {
      return hn::BitCast(run_totals, hn::SatWidenMulPairwiseAdd(run_products, codes[r], hn::Set(run_weights, 1)));
    }));
    int low = 0;
    if (zero != 0) {
      low = 255 - highest_code(hn::Not(hn::Min(hn::Min(codes[0], codes[1]), hn::Min(codes[2], codes[3]))));
      TANDEM_UNROLLED
      for (int r = 0; r < tile_rows; ++r) {
        hn::Store(hn::Sub(codes[r], hn::Set(run_codes, low)), run_codes, lowered[r]);
        codes[r] = hn::AbsDiff(codes[r], hn::Set(run_codes, zero));
      }
      minus_zero = static_cast<std::int16_t>(low - zero);
    }
    energy = energies_of(codes);
    // At worst, the highest code meets a weight of 128, and its neighbour the rest of the load.
    const int neighbour = std::max(highest_pair - highest - low, 1);
    most_pair_load = static_cast<std::int16_t>(128 + std::min((most_short - 128 * (highest - low)) / neighbour, 128));
  }
};

#endif
