// From sums to reals, and from reals to 8-bit codes.

// Adding it rounds a small number to a whole one, ties to even.
constexpr float rounder = 0x1.8p23F;

// NaN becomes the bound.
HWY_INLINE Vector no_lower(Vector x, Vector low) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  return hn::Max(x, low);
#else
  return hn::IfThenElse(hn::Gt(x, low), x, low);
#endif
}

// Rounds ties to even. The real is below 2^31, or NaN, which becomes the lowest integer.
HWY_INLINE Sums nearest_integer(Vector x) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  Sums nearest;
  asm("vcvtps2dq %1, %0" : "=v"(nearest.raw) : "v"(x.raw));
  return nearest;
#else
  return hn::NearestInt(no_lower(x, all(-0x1p30F)));
#endif
}

// Turns four vectors of reals below 2^31 into one of codes. They are unsigned until the last step, so that packing
// saturates.
class Coder {
 public:
  explicit Coder(const CodeRounding& rounding)
      : zero_(hn::Set(shorts, rounding.zero + flip_of(rounding))),
        lowest_(code_of(rounding.low, rounding)),
        highest_(code_of(rounding.high, rounding)),
        flip_(hn::Set(bytes, flip_of(rounding))) {}

  HWY_INLINE hn::Vec<Bytes> operator()(Vector a, Vector b, Vector c, Vector d) const {
    // Packing works within each 128 bits.
    static constexpr auto places = [] {
      std::array<std::int32_t, lanes> from{};
      for (int i = 0; i < lanes; ++i) from[i] = static_cast<std::int32_t>(i % (lanes / 4) * 4 + i / (lanes / 4));
      return from;
    }();
    const auto narrowed = [&](Vector one, Vector other) HWY_ATTR {
      return hn::SaturatedAdd(hn::ReorderDemote2To(shorts, nearest_integer(one), nearest_integer(other)), zero_);
    };
    auto codes = hn::ReorderDemote2To(bytes, narrowed(a, b), narrowed(c, d));
    if constexpr (lanes > 4)
      codes = hn::BitCast(
          bytes, hn::TableLookupLanes(hn::BitCast(integers, codes), hn::SetTableIndices(integers, places.data())));
    return hn::Xor(hn::Min(hn::Max(codes, lowest_), highest_), flip_);
  }

 private:
  static std::uint8_t flip_of(const CodeRounding& rounding) { return rounding.is_signed ? 0x80 : 0; }
  static hn::Vec<Bytes> code_of(float bound, const CodeRounding& rounding) {
    return hn::Set(bytes, static_cast<int>(rounder + bound - rounder) + rounding.zero + flip_of(rounding));
  }

  hn::Vec<Shorts> zero_;
  hn::Vec<Bytes> lowest_;
  hn::Vec<Bytes> highest_;
  hn::Vec<Bytes> flip_;
};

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
HWY_INLINE void requantize_rows(const Requantization& work) {
  using Output = Requantization::Output;
  // Copies, since a store of bytes might change anything else.
  const Index rows = work.rows;
  const Index columns = work.columns;
  const Index stride = work.stride;
  const std::int32_t* const sums = work.sums;
  const float* const residual = work.residual;
  const std::uint8_t* const addend = work.addend;
  std::byte* const to = work.to;
  const hn::Half<Bytes> half;
  const auto sum_at = [&](Index row, int v) HWY_ATTR { return hn::LoadU(integers, sums + row * panel + v * lanes); };
  const auto wide_at = [&](Index row, int v) { return to + (row * stride + v * lanes) * 4; };
  if (work.output == Output::integers) {
    for (Index row = 0; row < rows; ++row) {
      for (int v = 0; v < tile_vectors; ++v)
        store_first<Whole>(sum_at(row, v), integers, wide_at(row, v), columns - v * lanes);
    }
    return;
  }
  const Vector scales[] = {load(work.scales), load(work.scales + lanes)};
  const Vector shifts[] = {load(work.shifts), load(work.shifts + lanes)};
  const auto real_at = [&](Index row, int v)
                           HWY_ATTR { return hn::MulAdd(hn::ConvertTo(floats, sum_at(row, v)), scales[v], shifts[v]); };
  const auto store_codes = [&](const CodeRounding& rounding, const auto& at) HWY_ATTR {
    const Coder coder(rounding);
    for (Index row = 0; row < rows; row += 2) {
      const Index next = std::min(row + 1, rows - 1);
      __builtin_prefetch(to + row * stride + 64, 1);  // For later panels.
      __builtin_prefetch(to + next * stride + 64, 1);
      const auto codes = coder(at(row, 0), at(row, 1), at(next, 0), at(next, 1));
      store_first<Whole>(hn::LowerHalf(half, codes), half, to + row * stride, columns);
      store_first<Whole>(hn::UpperHalf(half, codes), half, to + next * stride, columns);
    }
  };
  if (work.output == Output::reals) {
    for (Index row = 0; row < rows; ++row) {
      for (int v = 0; v < tile_vectors; ++v) {
        const Index count = columns - v * lanes;
        Vector real = real_at(row, v);
        if (residual != nullptr)
          real = hn::Add(real, load_first<Whole>(floats, residual + row * stride + v * lanes, count));
        store_first<Whole>(real, floats, wide_at(row, v), count);
      }
    }
  } else if (addend == nullptr) {
    const auto is_moderate = [&](int v) HWY_ATTR {
      return hn::Lt(hn::MulAdd(hn::Abs(scales[v]), all(0x1p31F), shifts[v]), all(0x1p30F));
    };
    if (hn::AllTrue(floats, hn::And(is_moderate(0), is_moderate(1)))) return store_codes(work.rounding, real_at);
    store_codes(work.rounding, [&](Index row, int v) HWY_ATTR { return at_most(real_at(row, v), 512); });
  } else {
    const hn::Rebind<std::uint8_t, Floats> quarter;
    const auto flip = hn::Set(quarter, work.addend_flip);
    const Vector low = all(work.rounding.low);
    const Vector high = all(work.rounding.high);
    const Vector own_factor = all(work.own_factor);
    const Vector addend_factor = all(work.addend_factor);
    const Vector start = all(-work.addend_zero * work.addend_factor);
    store_codes(work.sum_rounding, [&](Index row, int v) HWY_ATTR {
      const auto codes = load_first<Whole>(quarter, addend + row * stride + v * lanes, columns - v * lanes);
      const Vector other = hn::ConvertTo(floats, hn::PromoteTo(integers, hn::Xor(codes, flip)));
      const Vector own = hn::Round(hn::Min(no_lower(real_at(row, v), low), high));
      return at_most(hn::MulAdd(own, own_factor, hn::MulAdd(other, addend_factor, start)), 512);
    });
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

HWY_FLATTEN void quantize(const float* reals, Index count, float scale, const CodeRounding& rounding,
                          std::uint8_t* codes) {
  const Coder coder(rounding);
  const auto take = [&]<bool Whole>(Index i) HWY_ATTR {
    const auto at = [&](int v) HWY_ATTR {
      return at_most(hn::Div(load_first<Whole>(floats, reals + i + v * lanes, count - i - v * lanes), all(scale)), 512);
    };
    store_first<Whole>(coder(at(0), at(1), at(2), at(3)), bytes, codes + i, count - i);
  };
  Index i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) take.template operator()<true>(i);
  if (i < count) take.template operator()<false>(i);
}
