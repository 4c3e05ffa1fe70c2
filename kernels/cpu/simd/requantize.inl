// From sums to reals, and from reals to 8-bit codes.

// Adding it rounds a small number to a whole one, ties to even, and leaves that in the lowest bits.
constexpr float rounder = 0x1.8p23F;

// NaN becomes the lower bound.
HWY_INLINE Vector within(Vector x, const CodeRounding& rounding) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  return hn::Min(hn::Max(x, all(rounding.low)), all(rounding.high));
#else
  return hn::IfThenElse(hn::Gt(x, all(rounding.low)), hn::Min(x, all(rounding.high)), all(rounding.low));
#endif
}

// The codes of a panel of reals. Only the lowest byte of each counts, so they may be signed or not.
HWY_INLINE hn::Vec<hn::Half<Bytes>> codes_of(const Vector (&reals)[tile_vectors], const CodeRounding& rounding) {
  const auto rounded = [&](int v) HWY_ATTR {
    return hn::BitCast(integers, hn::Add(within(reals[v], rounding), all(rounder)));
  };
  const auto low_byte = [&](int v) HWY_ATTR { return hn::And(rounded(v), hn::Set(integers, 0xff)); };
  const hn::Half<Bytes> half;
  return hn::Add(hn::DemoteTo(half, hn::OrderedDemote2To(shorts, low_byte(0), low_byte(1))),
                 hn::Set(half, static_cast<std::uint8_t>(rounding.zero)));
}

template <bool Whole, class Tag>
HWY_INLINE hn::Vec<Tag> load_first(Tag tag, const hn::TFromD<Tag>* from, Index count) {
  return Whole ? hn::LoadU(tag, from) : hn::LoadN(tag, from, std::max<Index>(count, 0));
}

template <bool Whole, class Tag>
HWY_INLINE void store_first(hn::Vec<Tag> x, Tag tag, void* to, Index count) {
  auto* const elements = static_cast<hn::TFromD<Tag>*>(to);
  Whole ? hn::StoreU(x, tag, elements) : hn::StoreN(x, tag, elements, std::max<Index>(count, 0));
}

template <bool Whole>
HWY_INLINE void requantize_rows(const Requantization work) {
  using Output = Requantization::Output;
  const hn::Half<Bytes> half;
  Sums offsets[tile_vectors];
  for (int v = 0; v < tile_vectors; ++v)
    offsets[v] = hn::Mul(hn::LoadU(integers, work.column_sums + v * lanes), hn::Set(integers, work.input_zero));
  const auto sum_at = [&](Index row, int v) HWY_ATTR {
    return hn::Sub(hn::LoadU(integers, work.sums + row * panel + v * lanes), offsets[v]);
  };
  const auto wide_at = [&](Index row, int v) { return work.to + (row * work.stride + v * lanes) * 4; };
  if (work.output == Output::integers) {
    for (Index row = 0; row < work.rows; ++row) {
      for (int v = 0; v < tile_vectors; ++v)
        store_first<Whole>(sum_at(row, v), integers, wide_at(row, v), work.columns - v * lanes);
    }
    return;
  }
  const Vector scales[] = {load(work.scales), load(work.scales + lanes)};
  const Vector shifts[] = {load(work.shifts), load(work.shifts + lanes)};
  const auto real_at = [&](Index row, int v)
                           HWY_ATTR { return hn::MulAdd(hn::ConvertTo(floats, sum_at(row, v)), scales[v], shifts[v]); };
  const auto store_codes = [&](Index row, const Vector(&reals)[tile_vectors], const CodeRounding& rounding) HWY_ATTR {
    store_first<Whole>(codes_of(reals, rounding), half, work.to + row * work.stride, work.columns);
  };
  if (work.output == Output::reals) {
    for (Index row = 0; row < work.rows; ++row) {
      for (int v = 0; v < tile_vectors; ++v) {
        const Index count = work.columns - v * lanes;
        Vector real = real_at(row, v);
        if (work.residual != nullptr)
          real = hn::Add(real, load_first<Whole>(floats, work.residual + row * work.stride + v * lanes, count));
        store_first<Whole>(real, floats, wide_at(row, v), count);
      }
    }
  } else if (work.addend == nullptr) {
    for (Index row = 0; row < work.rows; ++row) store_codes(row, {real_at(row, 0), real_at(row, 1)}, work.rounding);
  } else {
    const hn::Rebind<std::uint8_t, Floats> quarter;
    for (Index row = 0; row < work.rows; ++row) {
      const auto total = [&](int v) HWY_ATTR {
        const auto codes =
            load_first<Whole>(quarter, work.addend + row * work.stride + v * lanes, work.columns - v * lanes);
        const Vector other =
            hn::ConvertTo(floats, hn::PromoteTo(integers, hn::Xor(codes, hn::Set(quarter, work.addend_flip))));
        const Vector own = hn::Round(within(real_at(row, v), work.rounding));
        return hn::MulAdd(own, all(work.own_factor),
                          hn::Mul(hn::Sub(other, all(work.addend_zero)), all(work.addend_factor)));
      };
      store_codes(row, {total(0), total(1)}, work.sum_rounding);
    }
  }
}

HWY_FLATTEN void requantize(const Requantization& work) {
  work.columns == panel ? requantize_rows<true>(work) : requantize_rows<false>(work);
}

HWY_FLATTEN void widen_range(const float* reals, Index count, float& low, float& high) {
  constexpr int chains = 4;
  Vector lows[chains] = {all(low), all(low), all(low), all(low)};
  Vector highs[chains] = {all(0), all(0), all(0), all(0)};
  auto has_nan = hn::IsNaN(all(high));
  const auto take = [&](int chain, Vector x) HWY_ATTR {
    lows[chain] = hn::Min(lows[chain], x);
    highs[chain] = hn::Max(highs[chain], x);
    has_nan = hn::Or(has_nan, hn::IsNaN(x));
  };
  Index i = 0;
  for (; i + chains * lanes <= count; i += chains * lanes) {
    TANDEM_UNROLLED
    for (int chain = 0; chain < chains; ++chain) take(chain, load(reals + i + chain * lanes));
  }
  for (; i < count; i += lanes) take(0, load(reals + i, count - i));
  low = hn::ReduceMin(floats, hn::Min(hn::Min(lows[0], lows[1]), hn::Min(lows[2], lows[3])));
  high = hn::AllFalse(floats, has_nan)
             ? std::max(high, hn::ReduceMax(floats, hn::Max(hn::Max(highs[0], highs[1]), hn::Max(highs[2], highs[3]))))
             : NAN;
}

HWY_FLATTEN void quantize(const float* reals, Index count, float scale, const CodeRounding& given,
                          std::uint8_t* codes) {
  const CodeRounding rounding = given;
  const auto take = [&]<bool Whole>(Index i) HWY_ATTR {
    const auto at = [&](int v) HWY_ATTR {
      return hn::Div(load_first<Whole>(floats, reals + i + v * lanes, count - i - v * lanes), all(scale));
    };
    store_first<Whole>(codes_of({at(0), at(1)}, rounding), hn::Half<Bytes>(), codes + i, count - i);
  };
  Index i = 0;
  for (; i + panel <= count; i += panel) take.template operator()<true>(i);
  if (i < count) take.template operator()<false>(i);
}
