// Activations, and the normalisations of rows. Each gives NaN and infinity where its operator's definition does.

// Several vectors take each step of a long chain together, since the processor looks too little ahead to overlap them.
template <std::size_t N>
using Several = std::array<Vector, N>;

template <std::size_t N, class Function>
HWY_INLINE Several<N> each_of(const Function& function) {
  Several<N> results;
  TANDEM_UNROLLED
  for (std::size_t i = 0; i < N; ++i) results[i] = function(i);
  return results;
}

// GCC would otherwise put each vector's chain in one piece again.
template <std::size_t N>
HWY_INLINE void keep_in_order([[maybe_unused]] Several<N>& vectors) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  TANDEM_UNROLLED
  for (std::size_t i = 0; i < N; ++i) {
    auto raw = vectors[i].raw;  // Naming the element itself would keep the array in memory.
    asm volatile("" : "+v"(raw));
    vectors[i] = Vector{raw};
  }
#endif
}

// The terms go from the highest power down.
template <std::size_t N, std::size_t Terms>
HWY_INLINE Several<N> polynomial(const Several<N>& x, const float (&terms)[Terms]) {
  Several<N> sums = each_of<N>([&](auto) HWY_ATTR { return all(terms[0]); });
  TANDEM_UNROLLED
  for (std::size_t term = 1; term < Terms; ++term) {
    sums = each_of<N>([&](auto i) HWY_ATTR { return hn::MulAdd(sums[i], x[i], all(terms[term])); });
    keep_in_order(sums);
  }
  return sums;
}

// exp(x) = scale * (1 + excess), to a relative error of 5e-7 for |x| up to 87. It takes half the steps of Highway's,
// which serves every argument. Gives join(scale, excess), and keeps NaN.
template <std::size_t N, class Join>
HWY_INLINE Several<N> split_exp(const Several<N>& x, const Join& join) {
  const Vector shifter = all(0x1.8p23F + 127);  // Adding it leaves the exponent of a power of two in the lowest bits.
  const auto shifted = each_of<N>([&](auto i) HWY_ATTR { return hn::MulAdd(x[i], all(1.44269504F), shifter); });
  const auto rest =
      each_of<N>([&](auto i) HWY_ATTR { return hn::NegMulAdd(hn::Sub(shifted[i], shifter), all(0.69314718F), x[i]); });
  const auto slope = polynomial(rest, {0.00829022953F, 0.0418983919F, 0.166676401F, 0.499991461F, 0.999999705F});
  const hn::RebindToUnsigned<Floats> bits;
  return each_of<N>([&](auto i) HWY_ATTR {
    return join(hn::BitCast(floats, hn::ShiftLeft<23>(hn::BitCast(bits, shifted[i]))), hn::Mul(slope[i], rest[i]));
  });
}

template <std::size_t N>
HWY_INLINE Several<N> bounded_exp(const Several<N>& x) {
  return split_exp(x, [](Vector scale, Vector excess) HWY_ATTR { return hn::MulAdd(scale, excess, scale); });
}

HWY_INLINE Vector bounded_exp(Vector x) { return bounded_exp(Several<1>{x})[0]; }

// factor(x) * sigmoid(x), which is NaN only if the factor makes it so.
template <std::size_t N, class Factor>
HWY_INLINE Several<N> times_sigmoid(const Several<N>& x, const Factor& factor) {
  const auto powers = bounded_exp(each_of<N>([&](auto i) HWY_ATTR { return hn::Max(hn::Neg(x[i]), all(-80)); }));
  return each_of<N>([&](auto i) HWY_ATTR {
    return hn::Div(factor(x[i]), hn::IfThenElse(hn::Lt(x[i], all(-80)), all(INFINITY), hn::Add(all(1), powers[i])));
  });
}

// By exp(-2|x|) - 1, which keeps its precision near 0.
template <std::size_t N>
HWY_INLINE Several<N> hyperbolic_tangent(const Several<N>& x) {
  const auto exp_minus_1 =
      split_exp(each_of<N>([&](auto i) HWY_ATTR { return hn::Mul(at_most(hn::Abs(x[i]), 10), all(-2)); }),
                [](Vector scale, Vector excess) HWY_ATTR { return hn::MulAdd(scale, excess, hn::Sub(scale, all(1))); });
  return each_of<N>(
      [&](auto i) HWY_ATTR { return hn::CopySign(hn::Div(exp_minus_1[i], hn::Add(exp_minus_1[i], all(2))), x[i]); });
}

// With erfc(z) as a polynomial to the power -16, to within 3e-7 (Abramowitz and Stegun, 7.1.28).
template <std::size_t N>
HWY_INLINE Several<N> gelu(const Several<N>& x) {
  const auto magnitude = each_of<N>([&](auto i) HWY_ATTR { return hn::Min(hn::Abs(x[i]), all(9)); });
  constexpr float root = 0.70710678F;  // z is the magnitude times this.
  auto power = polynomial(magnitude, {0.0000430638F / 8, 0.0002765672F * root / 4, 0.0001520143F / 4,
                                      0.0092705272F * root / 2, 0.0422820123F / 2, 0.0705230784F * root, 1.0F});
  TANDEM_UNROLLED
  for (int squaring = 0; squaring < 4; ++squaring) {
    power = each_of<N>([&](auto i) HWY_ATTR { return hn::Mul(power[i], power[i]); });
    keep_in_order(power);
  }
  return each_of<N>([&](auto i) HWY_ATTR {
    const Vector rectified = hn::Sub(x[i], hn::Min(x[i], all(0)));  // NaN for minus infinity.
    return hn::NegMulAdd(all(0.5F), hn::Div(magnitude[i], power[i]), rectified);
  });
}

template <class Function>
HWY_INLINE void map_rows(float* row, Index stride, Index rows, Index length, const Function& function) {
  for (; rows > 0; --rows, row += stride) {
    Index i = 0;
    for (; i + lanes <= length; i += lanes) store(function(load(row + i)), row + i);
    if (i < length) store(function(load(row + i, length - i)), row + i, length - i);
  }
}

// The same for a function of several vectors.
template <class Function>
HWY_INLINE void map_rows_by_several(float* row, Index stride, Index rows, Index length, const Function& function) {
  constexpr std::size_t together = 4;
  constexpr Index step = together * lanes;
  if (stride == length) length *= std::exchange(rows, 1);
  for (; rows > 0; --rows, row += stride) {
    float* at = row;
    for (; at + step <= row + length; at += step) {
      const auto results = function(each_of<together>([&](auto i) HWY_ATTR { return load(at + i * lanes); }));
      TANDEM_UNROLLED
      for (std::size_t i = 0; i < together; ++i) store(results[i], at + i * lanes);
    }
    map_rows(at, 0, 1, row + length - at, [&](Vector x) HWY_ATTR { return function(Several<1>{x})[0]; });
  }
}

HWY_NOINLINE HWY_FLATTEN void activate_rows(const Activation& activation, float* first, Index stride, Index rows,
                                            Index length) {
  const Vector alpha = all(activation.alpha);
  const Vector beta = all(activation.beta);
  const auto map = [&](const auto& function) HWY_ATTR { map_rows(first, stride, rows, length, function); };
  const auto map_several = [&](const auto& function)
                               HWY_ATTR { map_rows_by_several(first, stride, rows, length, function); };
  const auto gate = [&](Vector x) HWY_ATTR { return at_most(at_least(hn::MulAdd(x, alpha, beta), 0), 1); };
  switch (activation.kind) {
    case Activation::Kind::leaky_relu:
      return map([&](Vector x) HWY_ATTR { return hn::IfNegativeThenElse(x, hn::Mul(x, alpha), x); });
    case Activation::Kind::clip:
      return map([low = activation.alpha, high = activation.beta](Vector x)
                     HWY_ATTR { return at_most(at_least(x, low), high); });
    case Activation::Kind::sigmoid:
      return map_several([](const auto& xs) HWY_ATTR {
        return times_sigmoid(xs, [](Vector x) HWY_ATTR { return with_nan_of(x, all(1)); });
      });
    case Activation::Kind::tanh:
      return map_several([](const auto& xs) HWY_ATTR { return hyperbolic_tangent(xs); });
    case Activation::Kind::hard_sigmoid:
      return map(gate);
    case Activation::Kind::hard_swish:
      return map([&](Vector x) HWY_ATTR { return hn::Mul(x, gate(x)); });
    case Activation::Kind::swish:
      return map_several([](const auto& xs)
                             HWY_ATTR { return times_sigmoid(xs, [](Vector x) HWY_ATTR { return x; }); });
    case Activation::Kind::gelu:
      return map_several([](const auto& xs) HWY_ATTR { return gelu(xs); });
  }
}

// An activation that only clamps is applied in registers. Any other is left for a pass over what was just written.
struct Clamp {
  bool applies = false;
  float low = 0;
  float high = INFINITY;
  const Activation* other = nullptr;

  explicit Clamp(const Activation* activation) {
    if (activation == nullptr) return;
    applies = activation->kind == Activation::Kind::clip;
    if (!applies) other = activation;
    if (!applies) return;
    low = activation->alpha;
    high = activation->beta;
  }
};

HWY_INLINE Vector clamped(Vector x, const Clamp& clamp) { return at_most(at_least(x, clamp.low), clamp.high); }

// Calls work(i, count) for each vector of a row. The count is a constant for whole vectors, which spares them a test.
template <class Work>
HWY_INLINE void along_row(Index length, const Work& work) {
  Index i = 0;
  for (; i + lanes <= length; i += lanes) work(i, lanes);
  if (i < length) work(i, length - i);
}

HWY_INLINE void scale_row(float* row, const float* factors, Index length) {
  along_row(length, [&](Index i, Index count)
                        HWY_ATTR { store(hn::Mul(load(row + i, count), load(factors + i, count)), row + i, count); });
}

HWY_FLATTEN void finish_rows(const Finish& given, const float* sums, Index sums_stride, float* result, Index stride,
                             Index rows, Index length) {
  const Finish finish = given;
  for (Index row = 0; row < rows; ++row, sums += sums_stride, result += stride) {
    along_row(length, [&](Index i, Index count) HWY_ATTR {
      Vector sum = load(sums + i, count);
      if (finish.bias != nullptr) sum = hn::Add(sum, load(finish.bias + i, count));
      if (finish.residual != nullptr)
        sum = hn::Add(sum, load(finish.residual + row * finish.residual_stride + i, count));
      store(sum, result + i, count);
    });
    if (finish.activation != nullptr) activate_rows(*finish.activation, result, 0, 1, length);
    if (finish.factor != nullptr) scale_row(result, finish.factor + row * stride, length);
  }
}

// A row with NaN or infinity, or with nothing but minus infinity, becomes NaN throughout. Each step goes through a few
// rows, so that none waits for the one before it.
template <bool Logarithm>
HWY_FLATTEN void softmax(const float* from, float* to, Index rows, Index length) {
  constexpr Index together = 8;
  const Vector lowest = all(-INFINITY);
  for (; rows > 0; rows -= together, from += together * length, to += together * length) {
    const auto at = [&](Index i, Index count) HWY_ATTR {
      return count == lanes ? load(from + i) : hn::LoadNOr(lowest, floats, from + i, count);
    };
    const Index few = std::min(rows, together);
    Vector peaks[together];
    Vector shares[together];
    for (Index row = 0; row < few; ++row) {
      Vector peak = lowest;
      along_row(length, [&](Index i, Index count) HWY_ATTR { peak = hn::Max(peak, at(row * length + i, count)); });
      peaks[row] = hn::MaxOfLanes(floats, peak);
    }
    for (Index row = 0; row < few; ++row) {
      Vector total = all(0);
      along_row(length, [&](Index i, Index count) HWY_ATTR {
        const Vector below = hn::Sub(at(row * length + i, count), peaks[row]);
        const Vector power = hn::IfThenZeroElse(hn::Lt(below, all(-104)), hn::Exp(floats, below));
        total = hn::Add(total, with_nan_of(below, power));
        store(Logarithm ? below : power, to + row * length + i, count);
      });
      shares[row] =
          Logarithm ? all(std::log(hn::ReduceSum(floats, total))) : hn::Div(all(1), hn::SumOfLanes(floats, total));
    }
    for (Index row = 0; row < few; ++row) {
      map_rows(to + row * length, 0, 1, length,
               [share = shares[row]](Vector x) HWY_ATTR { return Logarithm ? hn::Sub(x, share) : hn::Mul(x, share); });
    }
  }
}

// The sum of term(x) over a row, in two chains that hide each other's latency.
template <class Term>
HWY_INLINE float sum_of(const float* row, Index length, const Term& term) {
  Vector even = all(0);
  Vector odd = all(0);
  Index i = 0;
  for (; i + 2 * lanes <= length; i += 2 * lanes) {
    even = hn::Add(even, term(load(row + i)));
    odd = hn::Add(odd, term(load(row + i + lanes)));
  }
  for (; i < length; i += lanes) {
    even = hn::Add(even, hn::IfThenElseZero(hn::FirstN(floats, length - i), term(load(row + i, length - i))));
  }
  return hn::ReduceSum(floats, hn::Add(even, odd));
}

// For a row whose sums overflow a float.
void normalize_in_double(const float* from, float* to, Index length, bool centres, const float* scale,
                         const float* bias, float epsilon) {
  const auto count = static_cast<double>(length);
  const double mean = centres ? std::accumulate(from, from + length, 0.0) / count : 0;
  double squares = 0;
  for (Index i = 0; i < length; ++i) squares += (from[i] - mean) * (from[i] - mean);
  const double factor = 1 / std::sqrt(squares / count + epsilon);
  for (Index i = 0; i < length; ++i)
    to[i] = static_cast<float>((from[i] - mean) * factor * scale[i] + (bias != nullptr ? bias[i] : 0));
}

// Sums are taken about the first element, so that a large mean costs no precision. Each step goes through a few rows,
// so that none waits for the one before it.
template <bool Centres>
HWY_FLATTEN void normalize(const float* from, float* to, Index rows, Index length, const float* scale,
                           const float* bias, float epsilon) {
  constexpr Index together = 4;
  const auto count = static_cast<float>(length);
  for (; rows > 0; rows -= together, from += together * length, to += together * length) {
    const Index few = std::min(rows, together);
    float means[together] = {};
    float squares[together];
    const auto centring_of = [&](Index row) HWY_ATTR {
      return [origin = all(from[row * length]), mean = all(means[row])](Vector x)
                 HWY_ATTR { return Centres ? hn::Sub(hn::Sub(x, origin), mean) : x; };
    };
    for (Index row = 0; Centres && row < few; ++row) {
      const Vector origin = all(from[row * length]);
      means[row] = sum_of(from + row * length, length, [&](Vector x) HWY_ATTR { return hn::Sub(x, origin); }) / count;
    }
    for (Index row = 0; row < few; ++row) {
      const auto centred = centring_of(row);
      squares[row] =
          sum_of(from + row * length, length, [&](Vector x) HWY_ATTR { return hn::Mul(centred(x), centred(x)); });
    }
    for (Index row = 0; row < few; ++row) {
      const float* const source = from + row * length;
      float* const result = to + row * length;
      if (!std::isfinite(squares[row])) {
        normalize_in_double(source, result, length, Centres, scale, bias, epsilon);
        continue;
      }
      const auto centred = centring_of(row);
      const Vector factor = all(1 / std::sqrt(squares[row] / count + epsilon));
      along_row(length, [&](Index i, Index some) HWY_ATTR {
        const Vector normal = hn::Mul(centred(load(source + i, some)), factor);
        store(hn::MulAdd(normal, load(scale + i, some), bias != nullptr ? load(bias + i, some) : all(0)), result + i,
              some);
      });
    }
  }
}
