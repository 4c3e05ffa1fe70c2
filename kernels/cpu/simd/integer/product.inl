// Products of unsigned activations and signed weights. After its header, a packed panel has any limits of its runs, and
// then the weights of each step, four for each column.

struct WholeHeader : PanelHeader {
  std::int32_t column_sums[panel];  // Of the weights less their zero points.
};

Index steps_in(Index depth) { return (depth + step_depth - 1) / step_depth; }
Index runs_in(Index depth) { return (depth + run_depth - 1) / run_depth; }
Index in_lines(Index bytes) { return (bytes + 63) / 64 * 64; }
Index weights_offset(Index depth) {
  return in_lines(
      static_cast<Index>(sizeof(WholeHeader) + (has_fast_short_sums ? runs_in(depth) : 0) * sizeof(RunLimits)));
}
Index panel_bytes(Index depth) { return weights_offset(depth) + steps_in(depth) * step_bytes; }

void pack_panel(const std::int8_t* weights, Index depth, std::byte* packed) {
  std::memset(packed, 0, panel_bytes(depth));
  auto& header = *reinterpret_cast<WholeHeader*>(packed);
  auto* const limits = reinterpret_cast<RunLimits*>(packed + sizeof header);
  auto* const by_step = reinterpret_cast<std::int8_t*>(packed + weights_offset(depth));
  header.depth = static_cast<std::int32_t>(depth);
  for (Index column = 0; column < panel; ++column, weights += depth + 1) {
    Index k = 0;
    for (; k + step_depth <= depth; k += step_depth)
      std::memcpy(by_step + k * panel + column * step_depth, weights + k, step_depth);
    if (k < depth) std::copy(weights + k, weights + depth, by_step + k * panel + column * step_depth);
    header.zeros[column] = weights[depth];
    header.has_zeros |= weights[depth] != 0;
    std::int64_t sum = 0;
#pragma omp simd reduction(+ : sum)
    for (Index i = 0; i < depth; ++i) sum += weights[i];
    header.column_sums[column] = static_cast<std::int32_t>(sum - depth * weights[depth]);
  }
  for (Index run = 0; has_fast_short_sums && run < runs_in(depth); ++run)
    limits[run] = {by_step + run * run_depth * panel, std::min(run_steps, steps_in(depth) - run * run_steps)};
}

struct Panel {
  explicit Panel(const std::byte* packed)
      : header(*reinterpret_cast<const WholeHeader*>(packed)),
        limits(reinterpret_cast<const RunLimits*>(packed + sizeof header)),
        weights(reinterpret_cast<const std::int8_t*>(packed + weights_offset(header.depth))),
        steps(steps_in(header.depth)),
        runs(runs_in(header.depth)) {}

  Index steps_of(Index run) const { return std::min(run_steps, steps - run * run_steps); }
  const std::int8_t* weights_of(Index run) const { return weights + run * run_steps * step_bytes; }
  const std::int8_t* end() const { return weights + steps * step_bytes; }

  const WholeHeader& header;
  const RunLimits* limits;
  const std::int8_t* weights;
  Index steps;
  Index runs;
};

// Brings weights into the L2 cache. Each tile prefetches its share of the next panel.
HWY_INLINE void prefetch(const std::int8_t* first, Index bytes) {
  for (Index i = 0; i < bytes; i += 64) __builtin_prefetch(first + i, 0, 2);
}

// Calls add(step, index of the sum, multiply(index, codes, weights)) for each vector of each row, in each step of a
// run. A row's products come before its additions, which keeps those off the processor's multipliers.
template <std::size_t Rows>
HWY_INLINE void take_steps(const std::array<const std::uint8_t*, Rows>& rows, Index offset, const std::int8_t* weights,
                           auto steps, const auto& multiply, const auto& add) {
  TANDEM_UNROLLED
  for (int step = 0; step < run_steps; ++step, weights += step_bytes) {
    if (step == std::max<Index>(steps, 1)) return;
    if (Rows < tile_rows) __builtin_prefetch(weights + 2048);
    const hn::Vec<SignedBytes> w[] = {hn::LoadU(signed_bytes, weights),
                                      hn::LoadU(signed_bytes, weights + step_bytes / 2)};
    TANDEM_UNROLLED
    for (int r = 0; r < static_cast<int>(Rows); ++r) {
      const hn::Vec<Bytes> x = repeated_step(rows[r] + offset + step * step_depth);
      auto one = multiply(r * tile_vectors, x, w[0]);
      auto other = multiply(r * tile_vectors + 1, x, w[1]);
      settle(one);
      settle(other);
      add(step, r * tile_vectors, one);
      add(step, r * tile_vectors + 1, other);
    }
  }
}

constexpr std::integral_constant<Index, run_steps> whole_run;
constexpr std::integral_constant<Index, run_steps / 2> half_run;
const auto short_products = [](int, auto x, auto w) HWY_ATTR { return hn::SatWidenMulPairwiseAdd(shorts, x, w); };

// Widens each step's products at once, and so needs no bound on the codes. Each run prefetches a part of `next`.
template <std::size_t Rows>
HWY_NOINLINE HWY_FLATTEN void multiply_tile(const CodeRows& a, Index row, const Panel& b, const std::int8_t* next,
                                            Index prefetch_bytes, std::int32_t* to) {
  std::array<const std::uint8_t*, Rows> rows;
  std::copy_n(&a.rows[row], Rows, rows.begin());
  constexpr int count = Rows * tile_vectors;
  Sums sums[count];
  TANDEM_UNROLLED
  for (int i = 0; i < count; ++i)
    sums[i] = hn::Mul(hn::LoadU(integers, b.header.column_sums + i % tile_vectors * lanes), hn::Set(integers, -a.zero));
  const auto add = [&](Index run, auto steps) HWY_ATTR {
    prefetch(next + run * prefetch_bytes, prefetch_bytes);
    if (has_fast_short_sums && !b.limits[run].may_saturate()) {
      take_steps(rows, a.offsets[run], b.weights_of(run), steps, short_products,
                 [&](int, int i, auto products) HWY_ATTR { accumulate(sums[i], total_of_pairs(products)); });
    } else {
      take_steps(
          rows, a.offsets[run], b.weights_of(run), steps,
          [&](int i, auto x, auto w) HWY_ATTR { return hn::SumOfMulQuadAccumulate(integers, x, w, sums[i]); },
          [&](int, int i, Sums sum) HWY_ATTR { sums[i] = sum; });
    }
  };
  for (Index run = 0; run + 1 < b.runs; ++run) add(run, whole_run);
  add(b.runs - 1, b.steps_of(b.runs - 1));
  TANDEM_UNROLLED
  for (int i = 0; i < count; ++i) hn::Store(sums[i], integers, to + row * panel + i * lanes);
}

// Element i multiplies a tile of i + 1 rows.
template <std::size_t Most>
constexpr std::array tiles_up_to = []<std::size_t... Less>(std::index_sequence<Less...>) {
  return std::array{multiply_tile<Less + 1>...};
}(std::make_index_sequence<Most>());

#if TANDEM_HAS_FAST_SHORT_SUMS

// What a product works out for each run of a panel, once for all rows.
struct alignas(64) PreparedRun {
  // If the codes have a zero point, the total of each short sum's weights: in the run, and in each half.
  std::int16_t totals[3][2 * panel];
  // Once a tile has needed them: the first and third weight of each step and column, and then the other two.
  std::int16_t widened[run_steps][2][2 * panel];
};

struct Scratch {
  static constexpr Index tiles = most_summed_rows / tile_rows;

  Scratch(std::byte* start, Index depth)
      : runs(reinterpret_cast<PreparedRun*>(start)),
        lowered(reinterpret_cast<LoweredRun*>(runs + runs_in(depth))),
        measured(reinterpret_cast<MeasuredRun*>(lowered + tiles * runs_in(depth))),
        is_widened(reinterpret_cast<bool*>(measured + tiles * runs_in(depth))) {}

  PreparedRun* runs;
  LoweredRun* lowered;  // These two have those of each tile's runs.
  MeasuredRun* measured;
  bool* is_widened;
};

Index scratch_bytes(Index rows, Index depth) {
  constexpr Index of_run = sizeof(PreparedRun) + Scratch::tiles * (sizeof(LoweredRun) + sizeof(MeasuredRun)) + 1;
  return rows < tile_rows ? 0 : in_lines(runs_in(depth) * of_run);
}

HWY_FLATTEN void measure(const CodeRows& a, Index depth) {
  if (std::ssize(a.rows) < tile_rows) return;
  const Index whole = depth / run_depth;
  const int zero = a.zero;
  const auto zeros = hn::Set(run_codes, zero);
  Scratch to(a.scratch, depth);
  for (Index row = 0; row + tile_rows <= std::ssize(a.rows); row += tile_rows) {
    const std::uint8_t* const rows[] = {a.rows[row], a.rows[row + 1], a.rows[row + 2], a.rows[row + 3]};
    const auto take = [&](Index offset, const auto& kept) HWY_ATTR {
      RunCodes codes;
      TANDEM_UNROLLED
      for (int r = 0; r < tile_rows; ++r) codes[r] = kept(hn::LoadU(run_codes, rows[r] + offset));
      *to.measured++ = {codes, zero, *to.lowered++};
    };
    for (const Index offset : a.offsets.first(whole)) take(offset, [](auto codes) HWY_ATTR { return codes; });
    if (depth % run_depth == 0) continue;
    take(a.offsets[whole],
         [&](auto codes) HWY_ATTR { return hn::IfThenElse(hn::FirstN(run_codes, depth % run_depth), codes, zeros); });
  }
}

HWY_INLINE void add_up(const std::int8_t* weights, Index steps, PreparedRun& run) {
  for (int v = 0; v < tile_vectors; ++v) {
    const auto total_from = [&](Index first) HWY_ATTR {
      auto total = hn::Zero(shorts);
      for (Index step = first; step < std::min(first + half_run, steps); ++step) {
        const auto w = hn::LoadU(signed_bytes, weights + step * step_bytes + v * step_bytes / 2);
        total = hn::Add(total, hn::SatWidenMulPairwiseAdd(shorts, hn::Set(bytes, 1), w));
      }
      return total;
    };
    const hn::Vec<Shorts> halves[] = {total_from(0), total_from(half_run)};
    hn::Store(hn::Add(halves[0], halves[1]), shorts, run.totals[0] + v * panel);
    for (int half = 0; half < 2; ++half) hn::Store(halves[half], shorts, run.totals[1 + half] + v * panel);
  }
}

using TileRows = std::array<const std::uint8_t*, tile_rows>;

// Adds the products of the codes less their zero point to `so_far`. A short sum may wrap on its way, if it ends in
// range. Those need the registers, so the wide ones stay in memory.
template <bool HasZero>
HWY_INLINE void add_short(const TileRows& rows, Index offset, const std::int8_t* weights, auto steps,
                          const std::int16_t* totals, int minus_zero, const std::int32_t* so_far, std::int32_t* sums) {
  const auto start = [&](int v) HWY_ATTR {
    return hn::Mul(hn::Load(shorts, totals + v * panel), hn::Set(shorts, minus_zero));
  };
  hn::Vec<Shorts> pairs[tile_rows * tile_vectors];
  take_steps(rows, offset, weights, steps, short_products, [&](int step, int i, auto products) HWY_ATTR {
    pairs[i] = step > 0 ? hn::Add(pairs[i], products) : HasZero ? hn::Add(start(i % tile_vectors), products) : products;
    settle(pairs[i]);
  });
  asm volatile("" : "+r"(so_far));  // Or GCC keeps a second copy of the sums.
  TANDEM_UNROLLED
  for (int i = 0; i < tile_rows * tile_vectors; ++i)
    hn::Store(hn::Add(hn::Load(integers, so_far + i * lanes), total_of_pairs(pairs[i])), integers, sums + i * lanes);
}

// The same for codes whose pairs do not saturate.
template <bool HasZero>
HWY_INLINE void add_pairs(const TileRows& rows, Index offset, const std::int8_t* weights, auto steps,
                          const std::int16_t* totals, int minus_zero, const std::int32_t* so_far, std::int32_t* to) {
  Sums sums[tile_rows * tile_vectors];
  TANDEM_UNROLLED
  for (int i = 0; i < tile_rows * tile_vectors; ++i) {
    sums[i] = hn::Load(integers, so_far + i * lanes);
    if (!HasZero) continue;
    const auto total = hn::Load(shorts, totals + i % tile_vectors * panel);
    sums[i] = hn::Add(sums[i], hn::WidenMulPairwiseAdd(integers, total, hn::Set(shorts, minus_zero)));
  }
  take_steps(rows, offset, weights, steps, short_products, [&](int, int i, auto products) HWY_ATTR {
    accumulate(sums[i], total_of_pairs(products));
    settle(sums[i]);
  });
  TANDEM_UNROLLED
  for (int i = 0; i < tile_rows * tile_vectors; ++i) hn::Store(sums[i], integers, to + i * lanes);
}

HWY_INLINE void widen(const std::int8_t* weights, Index steps, PreparedRun& run) {
  for (Index i = 0; i < steps * tile_vectors; ++i, weights += step_bytes / 2) {
    const auto pairs = hn::BitCast(shorts, hn::LoadU(signed_bytes, weights));
    auto& step = run.widened[i / tile_vectors];
    hn::Store(hn::ShiftRight<8>(hn::ShiftLeft<8>(pairs)), shorts, step[0] + i % tile_vectors * panel);
    hn::Store(hn::ShiftRight<8>(pairs), shorts, step[1] + i % tile_vectors * panel);
  }
}

// The same for any codes, at half the speed: they are multiplied as 16 bits.
HWY_INLINE void add_widened(const TileRows& rows, Index offset, Index steps, int zero, const PreparedRun& run,
                            const std::int32_t* so_far, std::int32_t* to) {
  const hn::FixedTag<std::uint16_t, run_depth / 2> wide;
  alignas(64) std::uint16_t codes[tile_rows][2][run_depth / 2];
  Sums sums[tile_rows * tile_vectors];
  TANDEM_UNROLLED
  for (int r = 0; r < tile_rows; ++r) {
    const auto pairs = hn::BitCast(wide, hn::LoadU(run_codes, rows[r] + offset));
    hn::Store(hn::Sub(hn::And(pairs, hn::Set(wide, 255)), hn::Set(wide, zero)), wide, codes[r][0]);
    hn::Store(hn::Sub(hn::ShiftRight<8>(pairs), hn::Set(wide, zero)), wide, codes[r][1]);
  }
  TANDEM_UNROLLED
  for (int i = 0; i < tile_rows * tile_vectors; ++i) sums[i] = hn::Load(integers, so_far + i * lanes);
  for (Index step = 0; step < steps; ++step) {
    TANDEM_UNROLLED
    for (int i = 0; i < 2 * tile_rows; ++i) {
      const int r = i % tile_rows;
      const std::int16_t* const weights = run.widened[step][i / tile_rows];
      const auto x = hn::BitCast(shorts, repeated_step(&codes[r][i / tile_rows][2 * step]));
      Sums one = hn::WidenMulPairwiseAdd(integers, x, hn::Load(shorts, weights));
      Sums other = hn::WidenMulPairwiseAdd(integers, x, hn::Load(shorts, weights + panel));
      settle(one);
      settle(other);
      accumulate(sums[r * tile_vectors], one);
      accumulate(sums[r * tile_vectors + 1], other);
    }
  }
  TANDEM_UNROLLED
  for (int i = 0; i < tile_rows * tile_vectors; ++i) hn::Store(sums[i], integers, to + i * lanes);
}

// Each run goes the fastest way that its codes allow: whole, in halves, step by step, or widened.
template <bool HasZero>
HWY_NOINLINE HWY_FLATTEN void multiply_measured(const CodeRows& a, const Panel b, std::int32_t* to) {
  const Scratch scratch(a.scratch, b.header.depth);
  for (Index run = 0; HasZero && run < b.runs; ++run) add_up(b.weights_of(run), b.steps_of(run), scratch.runs[run]);
  std::fill_n(scratch.is_widened, b.runs, false);
  // The runs take the zero point off the weights as they are stored.
  alignas(64) std::int32_t starts[tile_rows * panel];
  for (int i = 0; i < tile_rows * tile_vectors; ++i) {
    const auto zeros = hn::LoadU(hn::Rebind<std::int8_t, Floats>(), b.header.zeros + i % tile_vectors * lanes);
    hn::Store(hn::Mul(hn::PromoteTo(integers, zeros), hn::Set(integers, a.zero * b.header.depth)), integers,
              starts + i * lanes);
  }
  const Index tiles = std::ssize(a.rows) / tile_rows;
  const Index prefetch_bytes = tiles > 1 ? b.steps * step_bytes / tiles : 0;
  const Index whole = b.steps / run_steps;
  const std::int32_t* const offsets = a.offsets.data();
  const MeasuredRun* next = scratch.measured;
  const LoweredRun* lowered = scratch.lowered;
  const std::uint8_t* const* rows = a.rows.data();
  for (Index index = 0; index < tiles; ++index, rows += tile_rows, to += tile_rows * panel) {
    prefetch(b.end() + index * prefetch_bytes, prefetch_bytes);
    const TileRows given{rows[0], rows[1], rows[2], rows[3]};
    const std::int32_t* before = starts;
    const auto add = [&](Index run, auto steps) HWY_ATTR {
      const std::int32_t* const so_far = std::exchange(before, to);
      const MeasuredRun& measured = *next++;
      const ByLength<Energy>& limit = HasZero ? b.limits[run].two_sided : b.limits[run].one_sided;
      const LoweredRun& low = *lowered++;
      const TileRows tile = HasZero ? TileRows{low[0], low[1], low[2], low[3]} : given;
      const int minus_zero = HasZero ? measured.minus_zero : 0;
      const bool pairs_fit = b.limits[run].pair_load <= measured.most_pair_load;
      const bool may_stay_short = pairs_fit || !HasZero;  // Without a zero point, the bound covers the pairs too.
      PreparedRun& prepared = scratch.runs[run];
      const std::int8_t* weights = b.weights_of(run);
      Index offset = HasZero ? 0 : offsets[run];
      if (HWY_LIKELY(may_stay_short && measured.energy.of_run <= limit.of_run))
        return add_short<HasZero>(tile, offset, weights, steps, prepared.totals[0], minus_zero, so_far, to);
      asm volatile("" : "+r"(weights), "+r"(offset));  // So that the ways share no loads.
      if (may_stay_short && steps > half_run && measured.energy.of_halves <= limit.of_halves) {
        add_short<HasZero>(tile, offset, weights, half_run, prepared.totals[1], minus_zero, so_far, to);
        return add_short<HasZero>(tile, offset + run_depth / 2, weights + half_run * step_bytes, steps - half_run,
                                  prepared.totals[2], minus_zero, to, to);
      }
      if (pairs_fit)
        return add_pairs<HasZero>(tile, offset, weights, steps, prepared.totals[0], minus_zero, so_far, to);
      if (!std::exchange(scratch.is_widened[run], true)) widen(weights, steps, prepared);
      add_widened(tile, offset, steps, -minus_zero, prepared, so_far, to);
    };
    for (Index run = 0; run < whole; ++run) add(run, whole_run);
    if (whole < b.runs) add(whole, b.steps % run_steps);
  }
}

void multiply(const CodeRows& a, const std::byte* packed, std::int32_t* sums) {
  const Panel b(packed);
  const Index left = std::ssize(a.rows) % tile_rows;
  if (std::ssize(a.rows) > left) (a.zero != 0 ? multiply_measured<true> : multiply_measured<false>)(a, b, sums);
  if (left > 0) tiles_up_to<tile_rows - 1>[left - 1](a, std::ssize(a.rows) - left, b, nullptr, 0, sums);
}

#else

Index scratch_bytes(Index, Index) { return 0; }
void measure(const CodeRows&, Index) {}

// A dot product takes several cycles, so a tile needs many sums to keep the multipliers busy.
constexpr int max_tile_rows = HWY_REGISTERS >= 32 && lanes > 4 ? 8 : tile_rows;

void multiply(const CodeRows& a, const std::byte* packed, std::int32_t* sums) {
  const Panel b(packed);
  const auto rows = static_cast<int>(a.rows.size());
  const int tiles = (rows + max_tile_rows - 1) / max_tile_rows;
  const Index prefetch_bytes = tiles > 1 ? in_lines(int{run_steps * step_bytes} / tiles) : 0;
  for (int tile = 0, row = 0; tile < tiles; ++tile) {
    const int height = rows / tiles + (tile < rows % tiles ? 1 : 0);
    tiles_up_to<max_tile_rows>[height - 1](a, row, b, b.end() + tile * b.runs * prefetch_bytes, prefetch_bytes, sums);
    row += height;
  }
}

#endif

std::int32_t sum_of_codes(const std::uint8_t* codes, Index count) {
  const hn::Repartition<std::uint64_t, Floats> longs;
  auto sums = hn::Zero(longs);
  Index i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) sums = hn::Add(sums, hn::SumsOf8(hn::LoadU(bytes, codes + i)));
  auto sum = static_cast<std::int32_t>(hn::ReduceSum(longs, sums));
  for (; i < count; ++i) sum += codes[i];
  return sum;
}
